"""What was decided from a cohort as a whole. It is kept with the output, so that no guess is made twice."""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any


class Settled:
    """Answers by topic and subject, such as whether the files of one name are label maps. All are JSON values."""

    def __init__(self, topics: Mapping[str, dict[str, Any]] | None = None) -> None:
        self._topics = deepcopy(dict(topics or {}))

    def topic(self, name: str) -> dict[str, Any]:
        """Return a topic's answers by subject. Whatever the caller adds to them is kept."""
        return self._topics.setdefault(name, {})

    def decide[Answer](self, topic: str, subject: str, proposal: Answer) -> Answer:
        """Return the answer that was kept. If there is none, the proposal becomes the answer."""
        answer: Answer = self.topic(topic).setdefault(subject, proposal)
        return answer

    def to_record(self) -> dict[str, dict[str, Any]]:
        """Return the JSON values from which `Settled(record)` makes this again."""
        return {
            name: deepcopy(dict(sorted(answers.items()))) for name, answers in sorted(self._topics.items()) if answers
        }
