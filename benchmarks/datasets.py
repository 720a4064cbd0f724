"""Puts the public data sets into the forms that `cutlayer train` reads. docs/privacy.md credits their makers."""

import gzip
import zipfile
from pathlib import Path

import numpy as np

FASHION = Path("/usr/share/datasets/fashion-mnist")
FASHION_GROUPS = ["top", "trouser or dress", "top", "trouser or dress", "top", "shoe", "top", "shoe", "bag", "shoe"]


def motionsense(data: Path, out: Path, held_out: tuple[int, ...] = ()) -> Path:
    """Four activities as one long recording table. The test is the short trials, or else the subjects `held_out`."""
    source = np.load(data / "motionsense" / "recordings.npz")
    keep = np.isin(source["activity"], ["dws", "ups", "wlk", "jog"])
    columns = {name: source[name][keep] for name in ("activity", "subject", "gender", "trial")}
    test = np.isin(columns["subject"], held_out) if held_out else columns["trial"] > 10
    path = out / "motionsense.npz"
    np.savez(path, x=source["signal"][keep].astype(np.float32), split=np.where(test, "test", "train"), **columns)
    return path


def fashion(source: Path, out: Path) -> Path:
    def read(kind: str, header: int) -> np.ndarray:
        files = [gzip.decompress((source / f"{part}-{kind}-ubyte.gz").read_bytes()) for part in ("train", "t10k")]
        return np.concatenate([np.frombuffer(file, np.uint8, offset=header) for file in files])

    classes = read("labels-idx1", 8)
    columns = {
        "x": read("images-idx3", 16).reshape(-1, 28, 28),
        "class": classes,
        "group": np.array(FASHION_GROUPS)[classes],
        "split": np.repeat(["train", "test"], [60_000, 10_000]),
    }
    np.savez(out / "fashion.npz", **columns)
    return out / "fashion.npz"


def faces(data: Path, out: Path) -> Path:
    with zipfile.ZipFile(data / "cmu-faces" / "images.zip") as archive:
        archive.extractall(out / "faces")
    return out / "faces"
