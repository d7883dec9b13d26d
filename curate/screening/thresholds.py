"""Every threshold of screening, with its reason. docs/reference/audit.md gives what they achieve on real panels."""

# Who may judge a mask.

AGREE = 0.4
"""The Dice from which two raters mean the same thing."""
ALLY_LEAD = 0.1
"""A rater is on the judged rater's side if they fit that mask better than the central one by this much Dice."""
TWO_PEERS_CAUTION = 1.25
"""Two peers may agree by luck, so against only two, every margin is this much wider."""
SUSPECT_DICE, SUSPECT_NESTING = 0.05, 0.1
"""A mask is examined only if its Dice or its nesting lies this far below what is usual among its peers."""

# When undoing a slip explains a mask.

GROSS = 0.3
"""A gain in fit that is plain however much the peers differ among themselves."""
LEAST_GAIN, MOST_GAIN = 0.1, 0.2
"""A gain counts from twice the peers' own disagreement, but within these bounds."""
DICE_SHARE_OF_GAIN = 0.7
"""Dice also depends on size, which no move mends, so it need rise by only this share of the gain in nesting."""
FEWEST_VOXELS = 10
"""A slip that accounts for fewer voxels may be chance."""
IN_PLACE = 0.92
"""A mask that nests this well with its peers' is where it belongs."""
STANDS_OUT = 1.5
"""Where all raters differ, some move improves any mask. So it must first disagree this many times as much as they."""
RESTORED_BY_SHIFT, RESTORED_BY_FLIP = 1 / 2, 1 / 3
"""The share of the peers' usual Dice that a moved mask must reach. A shift has more freedom to fit by chance."""
SHAPE_LEAD = 0.03
"""A flip that nests this much better than the best shift shows a mirrored shape, and not only a mirrored place."""
SHIFT_LEAD = 0.1 / 3
"""Where a shift and a flip both explain a mask, the shift must nest this much better."""
FLIP_COST = 0.02
"""The Dice that each further mirroring must gain, so that the simplest flip is named."""
OTHER_SIDE_DICE = 0.2
"""A paired organ lies only roughly at its partner's mirror image."""
SWAP_LEAD = 0.05
"""Where a move and an exchange of labels both explain a mask, the move must fit this much better."""
INVERSE_GAIN, INVERSE_NESTING = 0.15, 0.6
"""The gain in Dice, and the nesting, that a mask's background must reach for the mask to be inverted."""
INVERSE_OF_LARGE, INVERSE_OF_SMALL = 1 / 3, 0.85
"""The share of the usual Dice that the background must reach. That of a small mask covers any structure."""
FLOOD = 10
"""Nobody marks this many times more than both the structure and the remaining background."""

# When one slip explains all of a rater's objects and structures, and an honest difference does not.

OBJECT_FITS = 0.4
"""The Dice with the peers' objects from which an object counts as found."""
OBJECT_GAIN = 0.05
"""Objects that already touch the peers' must fit better by this on average, or the rest are just extra objects."""
OBJECT_HARM, HARMED_SHARE = 0.2, 0.1
"""Among many objects a few touch by chance, so this share of them may lose this much Dice by the move."""
MANY_RESTORED = 3
"""So many objects do not all fall into place by chance."""
STRUCTURE_HARM = 0.02
"""No other structure of the rater's may lose more Dice than this by the move."""
LONE_OBJECT_SHORTFALL = 0.15
"""A lone object elsewhere may be another lesion, unless it then fits within this much of the usual Dice."""
HONEST_DICE, CLOSE_PEERS = 0.5, 0.9
"""On one slice, a mask with the first Dice may be an honest reading, unless its peers agree to the second."""
VISIBLE_SHARE = 0.5
"""It is another lesion if the image shows it with this share of the contrast of the peers' object."""

# Masks that no slip explains.

OUTLIER_CLOSEST, OUTLIER_GAP, OUTLIER_SIZE = 0.1, 0.25, 4
"""An outlier's best Dice with a peer, and its Dice with their majority, lie this far below the usual one. Where
raters differ widely Dice has no room to fall, so a mask of this many times their size is an outlier too."""
AT_ODDS = 0.25
"""The Dice below which two raters are in conflict."""
TYPICAL_DICE, TYPICAL_NESTING = 0.8, 0.9
"""What is assumed of honest raters when there is only one other, and so no usual fit."""

# Copies. Dice cannot tell them: careful raters reach 0.98 on a large organ.

ALIKE = 0.6
"""Outlines are compared only if this share of the smaller mask lies in the other."""
RELATED = 0.3
"""The Dice from which another rater's mask shows how much outline is shared by chance."""
TURNS, MANY_TURNS = 20, 40
"""The turns that a shared outline needs, with and without other evidence. With fewer it is too tiny or too plain."""
LEAST_SHARE, REDRAWN_SHARE, EDITED_SHARE, PAIR_SHARE = 0.5, 0.75, 0.82, 0.85
"""The share of its outline that any copy keeps; that a partly redrawn one and a lightly edited one keep; and that
one must keep when no third rater shows what chance would give."""
TIMES_CHANCE = 4
"""A partly redrawn copy shares this many times as much outline as any other rater does."""
REDRAWN_GAP = 2
"""Careful raters may coincide on half of a sharp edge, but the other half is then fewer voxels apart than this."""
