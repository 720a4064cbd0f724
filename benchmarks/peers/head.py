"""The head that every peer serves: the same weights as cutlayer's, in torch, answering the top 5."""

import os

import numpy as np
import torch

DIM = 512
LABELS = [f"label-{index}" for index in range(100)]


class Ballast(torch.nn.Module):
    """Work that changes no answer, to make a head heavy."""

    def __init__(self, repeats: int) -> None:
        super().__init__()
        self.repeats, self.layer = repeats, torch.nn.Linear(4096, 4096)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        y = x.repeat(1, 4)
        for _ in range(self.repeats):
            y = self.layer(y)
        return x + 0 * y[:, :1]


def network(repeats: int = 0) -> torch.nn.Sequential:
    layers = [torch.nn.Linear(DIM, 1024), torch.nn.ReLU(), torch.nn.Linear(1024, 1024), torch.nn.ReLU()]
    return torch.nn.Sequential(
        *layers, *([Ballast(repeats)] if repeats else []), torch.nn.Linear(1024, len(LABELS))
    ).eval()


class Head:
    def __init__(self) -> None:
        torch.set_num_threads(1)
        self.device = os.environ.get("BENCH_DEVICE", "cpu")
        repeats, weights = torch.load(os.environ["BENCH_WEIGHTS"])
        self.network = network(repeats)
        self.network.load_state_dict(weights)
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
