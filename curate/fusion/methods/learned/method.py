"""The default method: the image breaks ties over objects, and a network and one graph cut find their outlines."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from curate.errors import UsageError
from curate.fusion.graph_cut import cut
from curate.fusion.method import Arrays, Method
from curate.fusion.methods.learned import habits, presence, second_read
from curate.fusion.methods.learned.dispute import Dispute
from curate.fusion.methods.learned.network import examples, fit_network
from curate.fusion.methods.learned.pixels import edge_image
from curate.fusion.methods.learned.posterior import Posterior
from curate.fusion.objects.decisions import Decision
from curate.fusion.panel import Panel
from curate.model import Annotation, Consensus
from curate.tasks import in_threads

_NEW = "The model does not know this structure, so it was learnt from this case alone."


@dataclass(frozen=True)
class Learned(Method):
    version = 2
    uses_image = True
    learns = True
    screens = True
    decides_presence = True
    decides_objects = True

    smoothing: float = 0.25
    """The strength of the graph cut, for each pixel of the disputed band's width, up to a tenth of the radius."""
    correct_single_reads: bool = False
    """Whether a mask that only one rater drew is corrected for that rater's habit."""

    def __post_init__(self) -> None:
        if not 0 <= self.smoothing < np.inf:
            raise UsageError(f"learned's smoothing must be 0 or more, not {self.smoothing}.")

    def sample(self, panel: Panel, share: float) -> Arrays:
        return examples([Dispute(panel, structure) for structure in panel.votes], share, panel.seed)

    def sample_objects(self, whole: Panel, decisions: Sequence[Decision], share: float) -> Arrays:
        return {**presence.object_examples(whole, decisions, share), **habits.size_examples(whole, decisions)}

    def fit(self, samples: Sequence[Arrays]) -> Arrays:
        return {**fit_network(samples), **presence.fit_object_network(samples), **habits.fit_habits(samples)}

    def break_ties(self, whole: Panel, decisions: Sequence[Decision], model: Arrays) -> list[Decision]:
        return presence.break_ties(whole, decisions, model)

    def adjust(self, whole: Panel, structure: str, model: Arrays) -> tuple[tuple[Annotation, ...], str]:
        known = habits.habits_in(model, structure)
        match whole.votes[structure]:
            case (vote,) if self.correct_single_reads and vote.mask and vote.rater in known:
                corrected = replace(vote, mask=habits.resized(vote.mask, -known[vote.rater], whole.grid))
                habit = f"{math.expm1(known[vote.rater]):+.0%} in size"
                return (corrected,), f"This is one rater's mask, corrected for their habit of {habit}."
        return habits.without_habits(whole, structure, model), ""

    def expected_dice(self, whole: Panel, structure: str, model: Arrays) -> float | None:
        return second_read.expected_dice(Dispute(whole, structure), model)

    def fuse(self, panel: Panel, model: Arrays) -> dict[str, Consensus]:
        known = model.get("kinds", np.empty(0, str))
        disputes = [Dispute(panel, structure) for structure in panel.votes]
        knows_one_image_only = all(one.kind not in known and one.structure in known for one in disputes)
        if knows_one_image_only and panel.image and panel.image.files:
            # A model that was trained on one image a case is shown the one on which the masks were drawn.
            panel = replace(panel, image=next(iter(panel.image.files.values())))
            disputes = [Dispute(panel, structure) for structure in panel.votes]
        # What holds for other structures may be the opposite of what holds for a new one.
        new = [dispute for dispute in disputes if dispute.kind not in known]
        own = fit_network([examples(new, 1, panel.seed)])
        posteriors = in_threads(lambda dispute: Posterior(own if dispute in new else model, dispute), disputes)
        # The thinnest structure limits the smoothing, so that it survives.
        width = min((min(dispute.width, dispute.radius / 10) for dispute in disputes if dispute.open), default=0)
        masks = cut(
            [posterior.evidence for posterior in posteriors], panel.grid, edge_image(disputes), self.smoothing * width
        )
        return {
            dispute.structure: Consensus(
                mask,
                cache(posterior.whole_map),
                {vote.rater: float(weight) for vote, weight in zip(dispute.votes, posterior.weights)},
                notes=(_NEW,) if "kinds" in model and dispute.open and dispute in new else (),
                part_of_map=posterior.map_on,
            )
            for dispute, posterior, mask in zip(disputes, posteriors, masks)
        }
