"""Overlap, surface distance and agreement between masks."""
