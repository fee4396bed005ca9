"""What a run would do and cost, without training. `report.py` puts it together."""
