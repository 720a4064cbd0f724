"""`cutlayer gallery enroll`: fills a live gallery from files, as a client of the running service."""

from pathlib import Path
from typing import Annotated

import typer

from cutlayer.cli.common import Json, report, require
from cutlayer.errors import InputError
from cutlayer.formats.galleries import MAX_LABEL_LENGTH

# Other writers wait for each enrolment, and a JSON body may hold only so many values.
MOST_ROWS, MOST_VALUES = 2000, 400_000


def enroll(
    name: Annotated[str, typer.Argument(help="The model.")],
    data: Annotated[Path, typer.Argument(help="A folder, a table or an .npz, with samples of the model's kind.")],
    gallery: Annotated[str, typer.Option(help="A gallery that the key's subjects share, or own.")],
    label: Annotated[str, typer.Option(metavar="COL", help="The column that names each entry.")] = "label",
    subject: Annotated[str | None, typer.Option(help="Whose gallery own is.")] = None,
    input: Annotated[list[str] | None, typer.Option(metavar="COL", help="Use only this column or array.")] = None,
    recording: Annotated[
        list[str] | None, typer.Option(metavar="COL", help="A column that names a sensor's recording. Repeats.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Enrol DATA in a live gallery. Reads CUTLAYER_URL, CUTLAYER_KEY and CUTLAYER_PUBLISHER."""
    require("train")
    import numpy as np

    from cutlayer.client import Client
    from cutlayer.formats.inputs import WindowInput
    from cutlayer.training import progress
    from cutlayer.training.columns import Columns
    from cutlayer.training.data import readers, summary

    model = Client().model(name)
    spec = model.extractor.input
    window = spec.length if isinstance(spec, WindowInput) and recording else None
    columns = Columns([label], inputs=input or [], window=window, recording=recording or [], identity=label)
    dataset = readers.read(data, columns, spec)
    labels = dataset.labels(label)
    if long := next((each for each in labels.names if len(each) > MAX_LABEL_LENGTH), None):
        raise InputError(f'A label may have {MAX_LABEL_LENGTH} characters, and "{long[:40]}…" has {len(long):,}.')
    progress.say(*summary.describe(dataset))

    rows, added = max(1, min(MOST_ROWS, MOST_VALUES // model.extractor.features.dim)), 0
    starts = range(0, len(dataset), rows)
    for start in progress.track(starts, f"Enrolling {len(dataset):,} samples", len(starts)):
        index = np.arange(start, min(start + rows, len(dataset)))
        names = [labels.names[number] for number in labels.ids[index]]
        # Distinct, so that running the command again only adds what is missing.
        added += len(model.enroll(dataset.take(index), label=names, gallery=gallery, subject=subject, distinct=True))

    repeats = len(dataset) - added
    text = f'Enrolled {added:,} samples in "{gallery}". The next job finds them.'
    if repeats:
        text += f" Left out {repeats:,} whose features their label already had."
    report({"gallery": gallery, "labels": len(labels.names), "entries": added, "repeats": repeats}, text, as_json)
