"""What every kind of output provides. A head's outputs become answers, and those become results."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Literal, NamedTuple, Protocol

import msgspec

from cutlayer.formats.features import Array

# Arrays with a row for each row of features. The first holds floats, and a row fails its job if they are not finite.
Answers = tuple[Array, ...]
# Takes a head's outputs, and the most labels that any row asks to have ranked.
Reader = Callable[[Array, int], Answers]

# Two runs of a head agree if they give the same answer on this share of the rows, with this mean error in its score.
MIN_AGREEMENT = 0.99
MAX_SCORE_ERROR = 0.02


class Agreement(NamedTuple):
    """Whether two runs of a head agree well enough, and how well, in words that follow "The head"."""

    holds: bool
    finding: str

    @staticmethod
    def of_scores(answer: str, is_same: Array, errors: Array) -> "Agreement":
        """From each row's verdict on the `answer`, and the error in its score."""
        share, error = float(is_same.mean()), float(errors.mean())
        finding = f"gives the same {answer} on {share:.1%} of the samples, with scores {error:.3f} apart on average"
        return Agreement(share >= MIN_AGREEMENT and error <= MAX_SCORE_ERROR, finding)


class DescribedHead(Protocol):
    """What an output needs of a `HeadSpec`."""

    @property
    def labels(self) -> list[str]: ...

    @property
    def config(self) -> dict[str, Any]: ...

    @property
    def threshold(self) -> float | None: ...


class OutputKind(msgspec.Struct, frozen=True, tag_field="kind", omit_defaults=True):
    """A kind of output. It holds no labels, because the web process reads it for every model from Redis."""

    # The lowest format of a release that can hold such a head.
    format: ClassVar[Literal[1, 2]] = 2

    @property
    def kind(self) -> str:
        return str(self.__struct_config__.tag)

    def width(self, labels: int) -> int:
        """How many values the head returns for a row."""
        return labels

    def result_size(self, labels: int, top_k: int) -> int:
        """The most that one row's result can hold, counted in scored labels. A job's limit and its memory use this."""
        return min(top_k, labels)

    def reader(self, head: DescribedHead) -> Reader:
        """What turns this head's outputs into answers."""
        raise NotImplementedError

    def results(self, head: DescribedHead, answers: Answers, top_ks: Sequence[int]) -> Sequence[msgspec.Struct]:
        """Each row's result, for encoding. `top_ks` says for each row how many labels to rank."""
        raise NotImplementedError

    def compare(self, exact: Answers, other: Answers) -> Agreement:
        """Whether two runs of a head on the same rows give the same answers, as far as its callers are concerned."""
        raise NotImplementedError
