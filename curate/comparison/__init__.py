"""Comparing fusion methods on a cohort, to find which suits it."""
