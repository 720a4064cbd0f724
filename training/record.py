"""What a release remembers of its training, so that a later audit can leave out the samples it learned from."""

from pathlib import Path

from cutlayer.release import REPORT

RECORD = "training.json"
PAGE = "report.html"


def forget(folder: Path) -> None:
    """Remove what described the extractor that was in this folder."""
    for name in (REPORT, PAGE, RECORD):
        (folder / name).unlink(missing_ok=True)
