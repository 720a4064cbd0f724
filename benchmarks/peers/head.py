"""The model that every peer serves. Like cutlayer, it uses ONNX Runtime on a CPU and torch on a GPU.

BENCH_MODEL is a folder that `benchmarks.workload.write_peer_model` wrote.
"""

import io
import json
import os
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnxruntime
from PIL import Image

TOP = 5


class Head:
    def __init__(self) -> None:
        folder = Path(os.environ["BENCH_MODEL"])
        about = json.loads((folder / "about.json").read_text())
        self.labels, self.dim, self.side = about["labels"], about.get("dim"), about.get("side")
        device = os.environ.get("BENCH_DEVICE", "cpu")
        self.run = _in_onnx(folder) if device == "cpu" else _in_torch(folder, device)

    def __call__(self, bodies: list[bytes]) -> list[list[dict[str, object]]]:
        """Each body's results, from one run over all of their rows. A body is a JPEG file, or rows of floats."""
        if self.side:
            rows, counts = np.stack([decode_photo(body, self.side) for body in bodies]), [1] * len(bodies)
        else:
            rows = np.frombuffer(bytearray().join(bodies), "<f4").reshape(-1, self.dim)
            counts = [len(body) // (self.dim * 4) for body in bodies]
        logits = self.run(rows)
        shares = np.exp(logits - logits.max(1, keepdims=True))
        shares /= shares.sum(1, keepdims=True)
        index = np.arange(len(shares))[:, None]
        best = (-shares).argpartition(TOP - 1, axis=1)[:, :TOP]
        best = best[index, (-shares[index, best]).argsort(axis=1)]
        tops = (
            [{"label": self.labels[column], "score": score} for score, column in zip(*row, strict=True)]
            for row in zip(shares[index, best].tolist(), best.tolist(), strict=True)
        )
        results = ({**top[0], "top": top} for top in tops)
        return [[next(results) for _ in range(count)] for count in counts]


def decode_photo(file: bytes, side: int) -> np.ndarray:
    """Channels first, from 0 to 255. The model normalises them itself."""
    photo = Image.open(io.BytesIO(file)).convert("RGB").resize((side, side))
    return np.asarray(photo, np.float32).transpose(2, 0, 1)


def _in_onnx(folder: Path) -> Callable[[np.ndarray], np.ndarray]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = int(os.environ.get("BENCH_THREADS", 1))
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    session = onnxruntime.InferenceSession(folder / "model.onnx", options)
    return lambda rows: session.run(None, {"x": rows})[0]


def _in_torch(folder: Path, device: str) -> Callable[[np.ndarray], np.ndarray]:
    import torch
    from torch.export.passes import move_to_device_pass

    module = move_to_device_pass(torch.export.load(folder / "model.pt2"), device).module(check_guards=False)
    return torch.inference_mode()(lambda rows: module(torch.from_numpy(rows).to(device)).cpu().numpy())
