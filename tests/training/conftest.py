import numpy as np
import pytest
import torch
from sklearn.datasets import load_digits

from cutlayer.training import train


@pytest.fixture(scope="session", autouse=True)
def one_thread():
    """These networks are too small to gain from threads, which stall badly on a busy machine."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


@pytest.fixture(scope="session")
def digit_file(tmp_path_factory):
    digits = load_digits()
    path = tmp_path_factory.mktemp("digits") / "digits.npz"
    np.savez(
        path,
        x=(digits.images * 255 / 16).round().astype(np.uint8),
        digit=digits.target,
        parity=np.where(digits.target % 2, "odd", "<img src=x onerror=alert(1)>"),
        large=digits.target > 4,
        split=np.where(np.random.default_rng(0).random(len(digits.target)) < 0.3, "test", "train"),
    )
    return path


@pytest.fixture(scope="session")
def trained(digit_file, tmp_path_factory):
    """A release and its report. Copy the folder before changing it."""
    out = tmp_path_factory.mktemp("release")
    return out, train(digit_file, label="parity", private=["digit"], split="split", out=out, epochs=15)


@pytest.fixture
def blobs(tmp_path):
    """Writes vectors whose first value gives `y` and whose second gives `secret`."""

    def write(rows=600, **changes):
        rng = np.random.default_rng(0)
        y, secret = rng.integers(2, size=(2, rows))
        x = rng.normal(size=(rows, 6)).astype(np.float32)
        x[:, :2] += 7 * np.stack([y, secret], axis=1)
        np.savez(tmp_path / "blobs.npz", **({"x": x, "y": y, "secret": secret} | changes))
        return tmp_path / "blobs.npz"

    return write
