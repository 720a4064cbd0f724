"""`cut` in report.json: what the cut costs and gives beside the other ways to get an answer."""

from collections.abc import Iterator
from typing import Any, Literal

import msgspec

# Scores this close count as equally good, and one this far under the unsplit model's deserves advice.
_AS_GOOD = 0.01
_NOTABLE_LOSS = 0.02


class Way(msgspec.Struct, frozen=True):
    """One way to get an answer, measured on the test samples.

    Attributes:
        kind: The "unsplit" model on an upload of the sample as it is, the phone's part "alone", the unsplit model on a
            squeezed "upload", or the "cut".
        name: What to call it.
        bytes: The mean size of what is sent.
        accuracy: Its `Cut.measure` against the true answers, if the data has them.
        agreement: The share of its answers that are the unsplit model's, or for numbers, of their variance.
    """

    kind: Literal["unsplit", "alone", "upload", "cut"]
    name: str
    bytes: int
    accuracy: float | None
    agreement: float

    @property
    def score(self) -> float:
        return self.agreement if self.accuracy is None else self.accuracy


class Size(msgspec.Struct, frozen=True):
    """A size that training tried, and how close its scores came to the unsplit model's on the validation samples."""

    bytes: int
    closeness: float


class Cut(msgspec.Struct, frozen=True, kw_only=True):
    """The report's `cut`. The accuracies are None where the data has no true answers.

    Attributes:
        place: Where the model was cut.
        bytes: One sample's features on the wire.
        device_share: The share of the model's weights on the phone. Embedding tables and the codec do not count.
        work_share: The share of the model's arithmetic on the phone.
        hidden: Whether it was trained with `--hide`.
        measure: What the accuracies are: "accuracy", "F1" or "R²".
        agreement: The cut's `Way.agreement`.
        accuracy: The cut's.
        unsplit_accuracy: The whole model's.
        device_alone_accuracy: That of the phone's part alone, which was trained on the same batches as the cut.
        upload_bytes: The smallest picture upload that does as well as the cut, if any that was tried does.
        samples: How many test samples the figures are from.
        ways: The whole table.
        sizes: The sizes that were tried, if training chose one.
        steps: How many batches were trained through the server's half.
        ended_by: Whether the contrastive rule or the budget ended those.
        conclusions: What the table says, in sentences.
    """

    place: str
    bytes: int
    device_share: float
    work_share: float
    hidden: bool
    measure: str | None
    agreement: float
    accuracy: float | None
    unsplit_accuracy: float | None
    device_alone_accuracy: float | None
    upload_bytes: int | None
    samples: int
    ways: list[Way]
    sizes: list[Size]
    steps: int
    ended_by: Literal["rule", "budget"]
    conclusions: list[str]


def conclusions(unsplit: Way, alone: Way, cut: Way, upload_bytes: int | None, hidden: bool) -> Iterator[str]:
    gain, loss = cut.score - alone.score, unsplit.score - cut.score
    if gain <= _AS_GOOD:
        yield f"The phone's part alone does as well as the cut, so no server is needed to reach {alone.score:.1%}."
        if cut.accuracy is not None and loss <= _NOTABLE_LOSS:
            yield "`cutlayer train` makes a release that runs on the phone and sends only its answer."
    else:
        yield f"The server adds {100 * gain:.1f} points to what the phone's part does alone."
    if loss > _NOTABLE_LOSS:
        remedies = "more samples, more `--epochs`, more `--bytes` or a deeper `--at`"
        cause = " Hiding costs some of that." if hidden else ""
        yield f"The cut is {100 * loss:.1f} points under the unsplit model.{cause} To close the gap, try {remedies}."
    smallest = min(unsplit.bytes, upload_bytes or unsplit.bytes)
    if smallest <= cut.bytes:
        yield f"The cut saves no bytes: an upload of {smallest:,} does as well."
    elif upload_bytes:
        yield f"A picture upload that does as well takes {smallest:,} bytes, {smallest / cut.bytes:.1f} times as many."


def table(found: dict[str, Any], reconstruction: Any) -> list[dict[str, str]]:
    """The ways as rows of text, with what the audit rebuilt from the cut's features."""
    cut, rebuilt = msgspec.convert(found, Cut), msgspec.to_builtins(reconstruction)
    exposed = {
        "unsplit": "all: it is sent",
        "upload": "all: it is sent",
        "alone": "nothing is sent",
        "cut": f"{rebuilt['share']:.0%} ({rebuilt['verdict']})" if rebuilt else "not tried",
    }
    return [
        {"way": way.name, "bytes sent": f"{way.bytes:,}"}
        | ({cut.measure: f"{way.accuracy:.1%}"} if cut.measure else {})
        | {"agreement": f"{way.agreement:.1%}", "sample rebuilt": exposed[way.kind]}
        for way in cut.ways
    ]
