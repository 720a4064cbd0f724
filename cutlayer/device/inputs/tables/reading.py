"""The ways in which a table's file can be read."""

from typing import NamedTuple

# A part ends once it has this many bytes of cells and this many rows. The rows are for very wide tables, where each
# part costs some time for each column.
PART_BYTES = 2 << 20
PART_ROWS = 1000


class Reading(NamedTuple):
    """How to read a table. By default it is read whole, and strictly.

    Attributes:
        lenient: Whether bad rows are kept and listed in the table's `faults`. Otherwise the first is an error.
        in_parts: Whether a large text file comes as several tables, so that only one is in memory at a time.
    """

    lenient: bool = False
    in_parts: bool = False

    def is_full(self, rows: int, size: int) -> bool:
        """Whether a part with this many rows and bytes takes no more."""
        return self.in_parts and size >= PART_BYTES and rows >= PART_ROWS
