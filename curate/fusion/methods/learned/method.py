"""The default method: a verdict on each structure, and one graph cut for them all."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from curate.errors import UsageError
from curate.fusion.graph_cut import cut
from curate.fusion.method import Arrays, Method
from curate.fusion.methods.learned.dispute import Dispute
from curate.fusion.methods.learned.teaching import examples, teach
from curate.fusion.methods.learned.verdict import Verdict
from curate.fusion.panel import Panel
from curate.mask import Patch
from curate.model import Consensus

_NEW = "The model does not know this structure, so it was learnt from this case alone."


@dataclass(frozen=True)
class Learned(Method):
    uses_image = True
    learns = True
    screens = True
    decides_presence = True

    smoothing: float = 0.25
    """The strength of the graph cut, for each pixel of the disputed band's width, up to a tenth of the radius."""

    def __post_init__(self) -> None:
        if not 0 <= self.smoothing < np.inf:
            raise UsageError(f"learned's smoothing must be 0 or more, not {self.smoothing}.")

    def sample(self, panel: Panel, share: float) -> Arrays:
        return examples([Dispute(panel, structure) for structure in panel.votes], share, panel.seed)

    def fit(self, samples: Sequence[Arrays]) -> Arrays:
        return teach(samples)

    def fuse(self, panel: Panel, model: Arrays) -> dict[str, Consensus]:
        disputes = [Dispute(panel, structure) for structure in panel.votes]
        # What holds for other structures may be the opposite of what holds for a new one.
        new = [each for each in disputes if each.kind not in model.get("kinds", np.empty(0, str))]
        own = teach([examples(new, 1, panel.seed)])
        verdicts = [Verdict(own if each in new else model, each) for each in disputes]
        # The thinnest structure limits the smoothing, so that it survives.
        width = min((min(each.width, each.radius / 10) for each in disputes if each.open), default=0)
        masks = cut([verdict.evidence for verdict in verdicts], panel.grid, panel.image, self.smoothing * width)
        return {
            dispute.structure: Consensus(
                mask,
                partial(_exclusive, verdict, verdicts),
                {vote.rater: float(weight) for vote, weight in zip(dispute.votes, verdict.weights)},
                notes=(_NEW,) * bool(model and dispute.open and dispute in new),
            )
            for dispute, verdict, mask in zip(disputes, verdicts, masks)
        }


def _exclusive(verdict: Verdict, rivals: Sequence[Verdict]) -> Patch:
    """The verdict's probability, lowered where those of all the panel's structures add up to more than 1."""
    box = verdict.dispute.box
    total = sum(rival.probability.dense(box) for rival in rivals if (rival.dispute.box & box).size)
    return Patch(box, verdict.probability.values / np.maximum(total, 1))
