"""The benchmarks' head and features: an MLP of 512, 1024, 1024 and 100, as a release and as the peers' model."""

import json
import os
from pathlib import Path
from unittest import mock

import numpy as np
import torch

from benchmarks.load import Load, Tally, request
from cutlayer.formats.release import Release
from cutlayer.heads import served
from cutlayer.training import package
from cutlayer.training.export import onnx_export, programs
from tests.support.releases import Direct
from tests.support.service import Service

DIM = 512
LABELS = [f"label-{index}" for index in range(100)]


def write_peer_model(folder: Path, module: torch.nn.Module, example: torch.Tensor, **about: object) -> Path:
    """What `peers/head.py` loads. It comes from the exporters that make cutlayer's heads."""
    folder.mkdir()
    program = programs.trace(module.eval(), "model", example)
    torch.export.save(program, folder / "model.pt2")
    (folder / "model.onnx").write_bytes(onnx_export.to_onnx(program, {"x": example.numpy()}).SerializeToString())
    (folder / "about.json").write_text(json.dumps(about))
    return folder


def bare_head(release: Release, device: str = "cpu") -> served.ServedHead:
    """The release's first head as a worker loads it, on one core."""
    spec = release.index.heads[0]
    with mock.patch.dict(os.environ, OMP_NUM_THREADS="1"):
        return served.load(spec, release.weights(spec), release.index.features, device)


class Workload:
    def __init__(self, folder: Path) -> None:
        self.release = folder / "release"
        torch.manual_seed(0)
        # A head with random weights has no clear answers, so it is fitted briefly to clusters of features.
        centres = torch.randn(len(LABELS), DIM)
        layers = [torch.nn.Linear(DIM, 1024), torch.nn.ReLU(), torch.nn.Linear(1024, 1024), torch.nn.ReLU()]
        head = torch.nn.Sequential(*layers, torch.nn.Linear(1024, len(LABELS)))
        optimiser = torch.optim.Adam(head.parameters())
        for _ in range(40):
            labels = torch.randint(len(LABELS), (128,))
            optimiser.zero_grad()
            torch.nn.functional.cross_entropy(head(centres[labels] + torch.randn(128, DIM)), labels).backward()
            optimiser.step()
        self.features = (centres[torch.randint(len(LABELS), (2048,))] + torch.randn(2048, DIM)).numpy()
        self.peer_model = write_peer_model(folder / "peer", head, torch.zeros(2, DIM), labels=LABELS, dim=DIM)
        package(torch.nn.Flatten(), head, example=torch.randn(2, DIM), labels=LABELS, out=self.release)
        self.direct = Direct(self.release)

    def jobs(self, rows: int) -> list[np.ndarray]:
        return [self.features[start : start + rows] for start in range(0, 32 * rows, rows)]

    def bodies(self, rows: int) -> list[bytes]:
        return [job.tobytes() for job in self.jobs(rows)]

    def check(self, tally: Tally, rows: int, tolerance: float = 1e-4) -> Tally:
        if tally.refused or not tally.answers:
            raise SystemExit(f"Some jobs got no result. Statuses: {dict(tally.refused)}")
        for index, answer in tally.answers.items():
            self.direct.check(self.jobs(rows)[index], json.loads(answer)["results"], tolerance)
        return tally


def cutlayer_load(
    service: Service,
    name: str,
    release: Path,
    jobs: list[np.ndarray],
    wait: bool = True,
    query: str = "",
    key: str = "",
) -> Load:
    path = f"/v1/models/{name}/jobs?extractor={Release.open(release).index.extractor}{query}"
    auth = {"Authorization": f"Bearer {key or service.key}"}
    headers = auth | {"Content-Type": "application/octet-stream"} | ({"Prefer": "wait=25"} if wait else {})
    return Load(service.port, [request("POST", path, headers, job.tobytes()) for job in jobs], auth)
