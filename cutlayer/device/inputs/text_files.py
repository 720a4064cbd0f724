"""Opens text files in the encodings that editors and spreadsheets save."""

import codecs
import re
from collections.abc import Iterator
from pathlib import Path

import charset_normalizer

from cutlayer.errors import InputError

# In order of preference, because most UTF-8 is also valid Windows-1252, and most UTF-32 is valid UTF-16.
_ENCODINGS = ["utf_8", "utf_32", "utf_16", "cp1252"]
_SAMPLE_BYTES = 1 << 20
# What the error handler "surrogateescape" makes of bytes that are no character.
_DAMAGE = re.compile("[\udc80-\udcff]+")
_DAMAGED = "this holds bytes that are not UTF-8. Correct the line, or save the whole file as UTF-8."


class TextFile:
    """A file's lines, which can be read any number of times.

    A line of UTF-8 with a damaged character is an error. If `lenient`, it is read all the same, and has a `fault`.
    """

    def __init__(self, path: Path, lenient: bool) -> None:
        self.path = path
        self._lenient = lenient
        self._damaged_lines: set[int] = set()
        sample = _sample(path)
        # Data is full of symbols and digits, so the threshold is set where no share of them rules an encoding out.
        matches = charset_normalizer.from_bytes(sample, cp_isolation=_ENCODINGS, threshold=100, enable_fallback=False)
        encoding = min((match.encoding for match in matches), key=_ENCODINGS.index, default=None)
        if encoding in ("cp1252", None) and _is_damaged_utf_8(sample, fits_no_other=encoding is None):
            encoding = "utf_8"
        if encoding is None:
            raise self._not_text()
        self._encoding = encoding

    def __iter__(self) -> Iterator[str]:
        errors = "surrogateescape" if self._encoding == "utf_8" else "strict"
        try:
            with self.path.open(encoding=self._encoding, errors=errors, newline="") as file:
                for number, line in enumerate(file, start=1):
                    if not line.isascii() and _DAMAGE.search(line):
                        if not self._lenient:
                            raise InputError(f"{self.path.name}, line {number}: {_DAMAGED}")
                        self._damaged_lines.add(number)
                        line = _DAMAGE.sub("\ufffd", line)
                    # Files that were joined have a byte order mark on later lines too. Some exports pad with NUL.
                    yield line.removeprefix("\ufeff").replace("\0", "")
        except UnicodeError:
            raise self._not_text() from None

    def fault(self, line: int, count: int = 1) -> str | None:
        """What is wrong with the row that takes `count` lines from this one, once they have been read."""
        if self._damaged_lines and not self._damaged_lines.isdisjoint(range(line, line + count)):
            return _DAMAGED
        return None

    @property
    def notes(self) -> list[str]:
        if self._encoding == "cp1252":
            return [f"{self.path.name} was read as Windows-1252. If its letters look wrong, save it as UTF-8."]
        return []

    def _not_text(self) -> InputError:
        return InputError(f"{self.path.name} is not text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8.")


def _is_damaged_utf_8(sample: bytes, fits_no_other: bool) -> bool:
    """Whether bytes that are not valid UTF-8 were meant to be, as when an export cut a cell within a character."""
    if sample.startswith(codecs.BOM_UTF8):
        return True
    text = sample.decode(errors="ignore")
    damaged = len(sample.decode(errors="replace")) - len(text)
    # Text in another encoding forms a whole character of UTF-8 only now and then, by chance.
    whole = len(text) - len(text.encode("ascii", errors="ignore"))
    return whole > damaged or (fits_no_other and damaged < len(text) / 100)


def _sample(path: Path) -> bytes:
    """The first megabyte that is not plain ASCII. Decoding a whole file at once takes up to six times its size."""
    with path.open("rb") as file:
        blocks = iter(lambda: file.read(_SAMPLE_BYTES), b"")
        sample = bytearray(next((block for block in blocks if not block.isascii()), b""))
        # Two ASCII bytes end a character in each of the encodings.
        while not sample[-2:].isascii() and (more := file.read(4)):
            sample += more
    return bytes(sample)
