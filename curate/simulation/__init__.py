"""A simulated cohort to try curate on."""
