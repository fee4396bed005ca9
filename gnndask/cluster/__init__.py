"""All that imports Dask: tasks, the exchange between workers, and local clusters."""
