"""Simulated cohorts: the demo's, and the synthetic images of the paper that `gcme` comes from."""
