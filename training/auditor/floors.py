"""Chooses the floor: what the server would learn from the answers alone, which the audit does not count as a leak.

True answers make the floor wherever the data has them. Otherwise the first head's own answers do. Nobody vouches for
those, and an embedding is the input under another name, so they may excuse only so much. docs/privacy.md has the rules.
"""

from dataclasses import dataclass, field

from cutlayer.formats.features import Array
from cutlayer.formats.outputs.tags import THRESHOLD
from cutlayer.formats.release import HeadSpec
from cutlayer.training.tasks.kinds import VECTOR_TASKS
from cutlayer.training.tasks.task import Floor

# More numbers than these count as an embedding. Four are a box in a picture, and 32 a small set of landmarks.
_MOST_OWN_NUMBERS = 4
_MOST_TRUE_NUMBERS = 32


@dataclass(frozen=True)
class Answer:
    """What one head should answer, or does, for each attacked sample.

    Attributes:
        head: The head.
        columns: The columns that hold the true answers. With none, `values` are the head's own.
        values: Indices of its labels, or a row of tags or numbers for each sample.
        skill: How well the head predicts those columns, from 0 for a guess to 1 for certainty.
    """

    head: HeadSpec
    columns: list[str]
    values: Array
    skill: float = 1.0

    @property
    def is_embedding(self) -> bool:
        most = _MOST_TRUE_NUMBERS if self.columns else _MOST_OWN_NUMBERS
        return self.head.output.kind == "numbers" and self.head.width > most

    def floor(self) -> Floor:
        task = VECTOR_TASKS.get(self.head.output.kind)
        return task.floor(self.values) if task else Floor.of_classes(self.values)

    def exact_columns(self) -> list[Array]:
        """The answers as columns of whole numbers, by which the history knows them again."""
        if self.values.ndim == 1:
            return [self.values]
        values = self.values > THRESHOLD if self.head.output.kind == "tags" else self.values
        return list(values.astype("<f8").view("<i8").T)


@dataclass(frozen=True)
class Excuse:
    """The answers that make the floor, and notes on how they were chosen."""

    answers: list[Answer]
    notes: list[str] = field(default_factory=list)

    @staticmethod
    def of(answers: list[Answer]) -> "Excuse":
        notes = [
            f"The answer is {answer.head.width:,} numbers, which could hold nearly all of the input. So it excuses "
            "nothing, and the attackers are compared with a blind guess."
            for answer in answers
            if answer.is_embedding
        ]
        kept = [answer for answer in answers if not answer.is_embedding]
        if any(not answer.columns for answer in kept):
            notes.append("The data has no true labels, so the model's own answers stand in for them.")
        return Excuse(kept, notes)

    @staticmethod
    def withdrawn(given_away: str) -> "Excuse":
        note = (
            f"The data has no true labels, and the model's own answer gives away {given_away}. So that answer excuses "
            "nothing, and the attackers are compared with a blind guess. Name the true answers with --label."
        )
        return Excuse([], [note])

    @property
    def is_own(self) -> bool:
        return any(not answer.columns for answer in self.answers)

    @property
    def is_open_ended(self) -> bool:
        """Whether it is a head's own tags or numbers. Unlike one class, those can hold any amount."""
        return any(not answer.columns and answer.values.ndim > 1 for answer in self.answers)

    @property
    def skill(self) -> float:
        """That of the best head."""
        return max((answer.skill for answer in self.answers), default=1.0)

    def floor(self, samples: int) -> Floor:
        return Floor.of_all([answer.floor() for answer in self.answers if samples], samples)
