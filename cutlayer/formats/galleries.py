"""A live gallery's entries as callers see them. The server writes these types, and the Python client reads them."""

import msgspec

from cutlayer.formats.jobs import Moment

# The name of each subject's own gallery. Any other name is one that a key's subjects share.
OWN = "own"
MAX_LABEL_LENGTH = 256
MAX_ENROLLED_ROWS = 10_000


class Enrollment(msgspec.Struct, frozen=True):
    """The ids of the entries that an enrolment added, in the order of its rows."""

    ids: list[str]


class Entry(msgspec.Struct, frozen=True):
    """One enrolled sample. Its features are never given out.

    Attributes:
        id: Its name, by which it can be removed.
        label: What a match with it is called.
        extractor: The id of the bundle that made its features. Only features from that bundle can match it.
        created_at: When it was enrolled.
    """

    id: str
    label: str
    extractor: str
    created_at: Moment


class EntryList(msgspec.Struct, frozen=True):
    """A page of entries. `next` is the `after` of the following page, or null on the last."""

    entries: list[Entry]
    next: str | None


class Removal(msgspec.Struct, frozen=True):
    """How many entries were removed."""

    removed: int
