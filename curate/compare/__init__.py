"""Scoring fusion methods on a cohort."""
