"""The default method: a small network, trained on the raters' own masks, settles their disputes.

These brought no gain on the panels of docs/validation/accuracy.md: a larger network or an ensemble; training without
the case that is being fused; all raters' masks as one input; appearance models from the unanimous voxels; a rater's
reliability over the cohort; a threshold that maximises expected Dice; feeding the consensus back in; and moving the
finished outline by the raters' mean habit.
"""
