"""The simulated cohort of `curate demo`."""
