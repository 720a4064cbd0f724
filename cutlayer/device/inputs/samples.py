"""The samples that were read from one file."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from cutlayer.formats.features import Array

if TYPE_CHECKING:
    from cutlayer.device.inputs.tables.table import Table


@dataclass(frozen=True)
class Samples(Sequence[Any]):
    """A sequence of samples that also knows where each came from.

    Attributes:
        items: The samples.
        rows: Each sample's row in the file, from 0, if rows may have been left out.
        notes: What reading left out or had to decide.
        has_gaps: Whether rows of the file were left out.
        faults: After a lenient reading, what is wrong with each item that is no usable sample, by its index.
        table: After a lenient reading, the table that the samples are from.
        table_rows: Each sample's first row in that table, unless it has a sample for each row.
    """

    items: Sequence[Any]
    rows: Array | None = None
    notes: list[str] = field(default_factory=list)
    has_gaps: bool = False
    faults: Mapping[int, str] = field(default_factory=dict)
    table: "Table | None" = None
    table_rows: Array | None = None

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, index: Any) -> Any:
        return self.items[index]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.items)

    def row(self, index: int) -> int:
        return index if self.rows is None else int(self.rows[index])
