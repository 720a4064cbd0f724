"""The head that every peer serves: the same weights as cutlayer's, in torch, answering the top 5."""

import os

import numpy as np
import torch

DIM = 512
LABELS = [f"label-{index}" for index in range(100)]


def network() -> torch.nn.Module:
    layers = [torch.nn.Linear(DIM, 1024), torch.nn.ReLU(), torch.nn.Linear(1024, 1024), torch.nn.ReLU()]
    return torch.nn.Sequential(*layers, torch.nn.Linear(1024, len(LABELS))).eval()


class Head:
    def __init__(self) -> None:
        torch.set_num_threads(1)
        self.device = os.environ.get("BENCH_DEVICE", "cpu")
        self.network = network()
        self.network.load_state_dict(torch.load(os.environ["BENCH_WEIGHTS"]))
        self.network.to(self.device)

    def __call__(self, bodies: list[bytes]) -> list[list[dict[str, object]]]:
        """Each body's results, from one run over all of their rows."""
        rows = np.frombuffer(bytearray().join(bodies), "<f4").reshape(-1, DIM)
        with torch.inference_mode():
            scores, indices = self.network(torch.from_numpy(rows).to(self.device)).softmax(1).topk(5)
        tops = (
            [{"label": LABELS[index], "score": score} for score, index in zip(*row, strict=True)]
            for row in zip(scores.tolist(), indices.tolist(), strict=True)
        )
        results = ({**top[0], "top": top} for top in tops)
        return [[next(results) for _ in range(len(body) // (DIM * 4))] for body in bodies]
