"""The stop for data that can be read in more than one way."""

from collections.abc import Iterable
from typing import Any

from trainer.system.errors import UserError

# Values for some of the `data.*` settings.
Answer = dict[str, Any]


class Question(UserError):
    """Answers may be generous: each is tried, and only those that work are offered."""

    def __init__(self, problem: str, answers: Iterable[Answer], repair: str = "") -> None:
        super().__init__(problem)
        self.answers = list(answers)
        self.repair = repair
