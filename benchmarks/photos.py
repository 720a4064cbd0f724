"""A cut model beside peers that serve the whole of it from JPEG uploads. `benchmarks.speed --cut` runs this."""

import io
import json
import statistics
import tempfile
import time
import zipfile
from collections import defaultdict
from pathlib import Path

import numpy as np
import torch
import transformers
from PIL import Image

from benchmarks import contenders
from benchmarks.load import Load, Tally, closed_loop
from benchmarks.peers.head import decode_photo
from benchmarks.workload import bare_head, cutlayer_load, write_peer_model
from cutlayer.cli.common import table
from cutlayer.device.extractor import Extractor
from cutlayer.errors import InputError
from cutlayer.formats.bundle import Bundle
from cutlayer.formats.release import Release
from cutlayer.heads.fast import make_fast
from tests.support.releases import Direct
from tests.support.service import Service

MODEL, SIDE = "microsoft/resnet-50", 160
JPEG_QUALITY = 75
LINK_BITS_A_SECOND = 1e6
SENT_PHOTOS, CALIBRATION_PHOTOS = 32, 400
CALLERS = 32
# Each peer's best settings on two cores.
PEERS = {
    "celery-batches": {"batch": 4, "workers": 2},
    "litserve": {"batch": 4, "workers": 2, "zmq": "0"},
    "mosec": {"batch": 4, "workers": 2},
    "bentoml": {"batch": 4, "workers": 2},
}


class Whole(torch.nn.Module):
    """The uncut model, from pixels to logits."""

    def __init__(self) -> None:
        super().__init__()
        self.model = transformers.AutoModelForImageClassification.from_pretrained(MODEL).eval()
        self.register_buffer("mean", 255 * torch.tensor([0.485, 0.456, 0.406])[:, None, None])
        self.register_buffer("deviation", 255 * torch.tensor([0.229, 0.224, 0.225])[:, None, None])

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        return self.model((pixels - self.mean) / self.deviation).logits


def upload(photo: Image.Image) -> bytes:
    """The least that a phone would ordinarily send: the photo at the model's own size."""
    file = io.BytesIO()
    photo.resize((SIDE, SIDE)).save(file, "JPEG", quality=JPEG_QUALITY)
    return file.getvalue()


def median_cpu_ms(work, items) -> float:
    def once(item) -> float:
        started = time.process_time()
        work(item)
        return (time.process_time() - started) * 1000

    return statistics.median(map(once, items))


class PhotoRace:
    def __init__(self, folder: Path, release: Path, photos: Path, seconds: float, device: str = "cpu") -> None:
        self.folder, self.release, self.seconds, self.device = folder, Release.open(release), seconds, device
        with zipfile.ZipFile(photos) as archive:
            names = [name for name in archive.namelist() if name.lower().endswith((".jpg", ".jpeg"))]
            chosen = np.random.default_rng(0).permutation(names)[:CALIBRATION_PHOTOS]
            pictures = [Image.open(archive.open(name)).convert("RGB") for name in chosen]
        extractor = Extractor(Bundle.read(self.release.bundle()), threads=1)
        self.features = extractor.extract(pictures)
        sent = pictures[:SENT_PHOTOS]
        self.uploads = list(map(upload, sent))
        self.extract_ms = median_cpu_ms(lambda picture: extractor.extract([picture]), sent)
        self.encode_ms = median_cpu_ms(upload, sent)

        whole = Whole()
        labels = [whole.model.config.id2label[index] for index in range(whole.model.config.num_labels)]
        with torch.inference_mode():
            logits = whole(torch.tensor(np.stack([decode_photo(file, SIDE) for file in self.uploads])))
        self.whole_scores = logits.softmax(1).amax(1).tolist()
        example = torch.zeros(2, 3, SIDE, SIDE)
        self.peer_model = write_peer_model(folder / "whole", whole, example, labels=labels, side=SIDE)
        self.cut_scores = [max(scores.values()) for scores in Direct(release).scores(self.features[:SENT_PHOTOS])]
        try:
            self.fast: Release | None = make_fast(self.release, self.features, print)
        except InputError:
            self.fast = None
        # For each contender, a run's photos a second, photos a CPU second, bytes, and milliseconds on the slow link.
        self.runs: dict[str, list[tuple[float, ...]]] = defaultdict(list)

    def round(self, names: list[str]) -> None:
        for name in names:
            scratch = Path(tempfile.mkdtemp(dir=self.folder))
            if name == "cutlayer":
                self._cutlayer(scratch)
            elif name in PEERS:
                settings = {**PEERS[name], "device": self.device}
                with contenders.peer(name, scratch, self.peer_model, lambda _: self.uploads, **settings) as running:
                    self._measure(name, running, running.load(1), self.uploads, self.encode_ms, self.whole_scores)
        self._bare()

    def _cutlayer(self, scratch: Path) -> None:
        spec = self.release.index.features
        rows = [spec.encode(row[None]) for row in self.features[:SENT_PHOTOS]]
        with Service(scratch, device=self.device) as service:
            service.env.pop("OMP_NUM_THREADS", None)
            service.publish(self.release.folder, "cut", accept_leak=True)
            service.start("up")
            running = contenders.Running(service, None, service.redis_pid())
            load = cutlayer_load(service, "cut", self.release.folder, [np.frombuffer(row, "u1") for row in rows])
            self._measure("cutlayer", running, load, rows, self.extract_ms, self.cut_scores)
            if self.fast:
                with service.rollout() as rollout:
                    rollout.publish(self.fast, "cut", unaudited=True, accept_leak=True)
                self._measure("cutlayer, --fast", running, load, rows, self.extract_ms, self.cut_scores, 0.05)

    def _measure(
        self,
        name: str,
        running: contenders.Running,
        load: Load,
        bodies: list[bytes],
        phone_ms: float,
        expected: list[float],
        tolerance: float = 1e-3,
    ) -> None:
        closed_loop(load, CALLERS, 2)
        before = running.cpu_seconds()
        busy = closed_loop(load, CALLERS, self.seconds)
        for_cpu = len(busy.latencies) / (running.cpu_seconds() - before)
        _check(busy, expected, tolerance)
        size = statistics.mean(map(len, bodies))
        slow_link_ms = phone_ms + 8000 * size / LINK_BITS_A_SECOND + closed_loop(load, 1, 1).median_ms
        self.runs[name].append((busy.rate, for_cpu, size, slow_link_ms))
        print(f"  {name}, photos: {busy.rate:,.0f} a second", flush=True)

    def _bare(self) -> None:
        """The head at its best batch size, on one core or on the GPU."""
        head, rates = bare_head(self.release, self.device), []
        for rows in (1, 4, 16) if self.device == "cpu" else (CALLERS, 256):
            head(self.features[:rows], 5)
            started, batches = time.perf_counter(), 0
            while time.perf_counter() - started < 1:
                head(self.features[:rows], 5)
                batches += 1
            rates.append(batches * rows / (time.perf_counter() - started))
        self.runs["the head alone"].append((max(rates), max(rates), np.nan, np.nan))

    def report(self) -> None:
        titles = ("photos/s", "photos a CPU second", "bytes received", "ms at 1 Mbit/s")
        lines = [
            {"": name, **{title: f"{value:,.0f}" for title, value in zip(titles, np.median(runs, 0), strict=True)}}
            for name, runs in self.runs.items()
        ]
        print(f"\nOne photo a job. Callers: {CALLERS}.\n{table(lines)}")
        print(f"Here a photo takes {self.extract_ms:.1f} ms to extract, and {self.encode_ms:.1f} to encode.")


def _check(tally: Tally, expected: list[float], tolerance: float) -> None:
    scores = {index: json.loads(answer)["results"][0]["score"] for index, answer in tally.answers.items()}
    errors = [abs(score - expected[index]) for index, score in scores.items()]
    if tally.refused or statistics.mean(errors) > tolerance:
        raise SystemExit(f"Wrong or missing results. Statuses: {dict(tally.refused)}. Worst error: {max(errors):.3f}")
