"""Rater statistics and findings."""
