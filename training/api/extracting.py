"""`extract`: the features of a data set, as a phone would send them. It needs no torch."""

from pathlib import Path

import numpy as np

from cutlayer.device.extractor import Extractor
from cutlayer.device.inputs import feeds
from cutlayer.device.inputs.tables import table_files
from cutlayer.device.inputs.wording import listed
from cutlayer.errors import InputError
from cutlayer.formats.bundle import Bundle
from cutlayer.formats.features import Array
from cutlayer.formats.release import Release
from cutlayer.training import progress, provenance
from cutlayer.training.data import readers
from cutlayer.training.data.recordings import Recordings


def extract(release: str | Path, data: str | Path) -> Array:
    """The features that a phone would send for each sample of a data set.

    Args:
        release: The folder of a release.
        data: A data set as `train` takes it, with or without labels, or one file as `cutlayer predict` takes it.

    Returns:
        A row of features for each sample, in the data's order.

    Raises:
        InputError: The data cannot be read, is not of the kind that the extractor takes, or holds a recording that a
            device would refuse.
        FormatError: The release is damaged.
    """
    opened, path = Release.open(release), Path(data)
    extractor = Extractor(Bundle.read(opened.bundle()))
    if path.is_file() and path.suffix.lower() not in (".npz", ".zip", *table_files.SUFFIXES):
        samples = feeds.read(extractor.input, path)
        for note in samples.notes:
            progress.say(note)
        return extractor.extract(samples)
    dataset = readers.read(path, provenance.reading(opened), extractor.input)
    if isinstance(dataset, Recordings) and dataset.refused:
        # Without those, the later rows would no longer line up with the data.
        causes = (f"A device refuses one that {reason}: {listed(files)}." for reason, files in dataset.refused.items())
        raise InputError(f"Some recordings have no features. {' '.join(causes)} Take them out of the data.")
    for note in dataset.notes:
        progress.say(note)
    return dataset.extract(extractor, np.arange(len(dataset)))
