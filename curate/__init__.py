"""Consensus masks and rater audits from several raters' segmentations of the same images."""

__version__ = "0.1.0"
