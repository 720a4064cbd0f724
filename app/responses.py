"""The types that routes answer with. OpenAPI's schemas are generated from them.

A job is `cutlayer.formats.jobs.JobDocument`, which the Python client shares.
"""

from typing import Annotated, Literal

import msgspec

from cutlayer.app.problems import ProblemDocument
from cutlayer.formats.galleries import Enrollment, EntryList, Removal
from cutlayer.formats.jobs import FeedbackDocument, JobDocument, JobPage, Moment
from cutlayer.formats.release import Verdict
from cutlayer.service.queue.jobs import Depth
from cutlayer.service.webhooks.deliveries import Delivery


class ExtractorDocument(msgspec.Struct):
    """Where a bundle is, and the features that it makes."""

    id: str
    url: str
    dim: int
    dtype: Literal["uint8", "float32"]
    levels: int | None
    shape: Annotated[list[int], msgspec.Meta(description="How a row's values are arranged. Rows are sent flat.")]
    packed: Annotated[bool, msgspec.Meta(description="Whether a binary body packs its codes into bits.")]


class OutputDocument(msgspec.Struct):
    """What a head answers with.

    Attributes:
        kind: `class`, `tags`, `numbers` or `match`.
        size: What one row's result counts toward a job's limit, besides the labels that `top_k` ranks.
        shape: For numbers, the shape of a result's `values`.
        names: For numbers, what each one is, if they have names.
    """

    kind: str
    size: int
    shape: list[int] = []
    names: list[str] = []


class ModelDocument(msgspec.Struct):
    """A model's current version."""

    name: str
    version: int
    heads: list[str]
    outputs: Annotated[dict[str, OutputDocument], msgspec.Meta(description="By head.")]
    can_enroll: Annotated[bool, msgspec.Meta(description="Whether the caller may enrol in a live gallery of it.")]
    bits: float
    verdict: Verdict
    limit: Annotated[float | None, msgspec.Meta(description="The leak that the audit allowed, in points.")]
    private: Annotated[list[str], msgspec.Meta(description="The private labels that the audit measured.")]
    extractor: ExtractorDocument
    statement: Annotated[bytes, msgspec.Meta(description="The signed bytes.")]
    signatures: Annotated[list[bytes], msgspec.Meta(description="Ed25519 signatures of the statement.")]


class ModelList(msgspec.Struct):
    models: list[ModelDocument]


class Token(msgspec.Struct):
    token: str
    expires_at: Moment


class DeliveryList(msgspec.Struct):
    deliveries: list[Delivery]


class Health(msgspec.Struct):
    status: Literal["ok"]


# The types within these are described too.
DESCRIBED = (
    JobDocument,
    JobPage,
    FeedbackDocument,
    ModelList,
    Token,
    DeliveryList,
    Depth,
    Health,
    ProblemDocument,
    Enrollment,
    EntryList,
    Removal,
)
