"""One page about runs, as `report.html` and, kept up to date, on the dashboard."""
