"""The page `/gnndask` on the scheduler's dashboard, and the `gnndask_*` figures in `/metrics`."""
