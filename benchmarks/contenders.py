"""Starts cutlayer or a peer with a workload's model. Each peer is installed in an environment of its own."""

import base64
import contextlib
import json
import socket
import subprocess
import sys
import sysconfig
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import psutil

from benchmarks.load import Load, closed_loop, request
from benchmarks.workload import Workload, cutlayer_load
from tests.support.network import OutsideRedis
from tests.support.service import ROOT, Service, family, until

PEERS = ROOT / "benchmarks" / "peers"
REQUIREMENTS = {
    "celery": [],
    "celery-batches": ["celery-batches==0.11"],
    "litserve": ["litserve==0.2.19", "uvloop", "httptools"],
    "mosec": ["mosec==0.9.8"],
    "bentoml": ["bentoml==1.4.40", "uvloop", "httptools"],
}


@dataclass
class Running:
    service: Service
    load: Callable[[int], Load]
    redis_pid: int | None = None

    def processes(self) -> list[psutil.Process]:
        own = [process for started in self.service.processes for process in family(started)]
        return own + ([psutil.Process(self.redis_pid)] if self.redis_pid else [])

    def cpu_seconds(self) -> float:
        return sum(sum(process.cpu_times()[:2]) for process in self.processes())


def environment(name: str) -> Path:
    """A peer's Python. What it does not pin, ONNX Runtime above all, comes from this environment."""
    folder = ROOT / ".tools" / "peers" / name
    python, mark = folder / "bin" / "python", folder / "requirements.txt"
    if not mark.exists() or mark.read_text().split() != REQUIREMENTS[name]:
        subprocess.run([sys.executable, "-m", "venv", "--clear", "--without-pip", folder], check=True)
        (next(folder.glob("lib/*/site-packages")) / "shared.pth").write_text(sysconfig.get_path("purelib"))
        if REQUIREMENTS[name]:
            subprocess.run(
                [python, "-m", "pip", "install", "-q", "--no-warn-conflicts", *REQUIREMENTS[name]], check=True
            )
        mark.write_text("\n".join(REQUIREMENTS[name]))
    return python


@contextlib.contextmanager
def cutlayer(folder: Path, workload: Workload, **settings: object) -> Iterator[Running]:
    """`cutlayer up` on its defaults: auth, limits, logs, and a write to disk before every answer."""
    with Service(folder, **settings) as service:
        service.env.pop("OMP_NUM_THREADS", None)
        service.publish(workload.release, "m")
        service.start("up")
        yield Running(
            service,
            lambda rows: cutlayer_load(service, "m", workload.release, workload.jobs(rows)),
            service.redis_pid(),
        )


@contextlib.contextmanager
def peer(
    name: str, folder: Path, model: Path, bodies: Callable[[int], list[bytes]], batch: int, workers: int, **options: str
) -> Iterator[Running]:
    """`bodies` gives the requests' bodies for a number of rows."""
    python = environment(name)
    with Service(folder, hold_redis=False) as service:
        service.env |= {
            "PYTHONPATH": str(PEERS),
            "BENCH_MODEL": str(model),
            "BENCH_BATCH": str(batch),
            "BENCH_WORKERS": str(workers),
            **{f"BENCH_{option.upper()}": value for option, value in options.items()},
        }
        redis_pid = None
        if name.startswith("celery"):
            # Without the write to disk that cutlayer makes for every job.
            broker = service.enter_context(OutsideRedis(folder / "redis", "appendfsync everysec"))
            service.env["BENCH_REDIS"], redis_pid = broker.url, broker.process.pid
            for index in range(workers):
                quiet = ["--without-gossip", "--without-mingle", "--without-heartbeat", "-n", f"w{index}"]
                service.spawn(python, "-m", "celery", "-A", "celery_peer.celery", "worker", "-P", "solo", *quiet)
            web = ["--interface=wsgi", "--blocking-threads=1", f"--port={service.port}", "celery_peer:web"]
            service.spawn(python, "-m", "granian", *web)
        elif name == "mosec":
            address = ["--address", "127.0.0.1", "--port", service.port, "--log-level", "error", "--timeout", "60000"]
            service.spawn(python, PEERS / "mosec_peer.py", *address)
        elif name == "bentoml":
            service.env |= {"BENTOML_HOME": str(folder / "bentoml"), "BENTOML_DO_NOT_TRACK": "true"}
            address = ["--host", "127.0.0.1", "--port", service.port, "--working-dir", PEERS]
            service.spawn(python, "-m", "bentoml", "serve", "bentoml_peer:Peer", *address)
        else:
            service.spawn(python, PEERS / "litserve_peer.py")

        for process in service.processes:
            service.callback(_kill_family, process)

        def encode(body: bytes) -> bytes:
            if name in ("litserve", "bentoml"):
                text = base64.b64encode(body).decode()
                body = json.dumps({"rows": text if name == "litserve" else [text]}).encode()
                return request("POST", "/jobs", {"Content-Type": "application/json"}, body)
            return request("POST", "/jobs", {"Content-Type": "application/octet-stream"}, body)

        running = Running(service, lambda rows: Load(service.port, list(map(encode, bodies(rows)))), redis_pid)
        until(lambda: socket.socket().connect_ex(("127.0.0.1", service.port)) == 0)
        until(lambda: closed_loop(running.load(1), 8, 0.2).latencies)
        # Every worker must have loaded its model before the clock starts.
        until(lambda: _is_idle(running))
        yield running


def _kill_family(process: subprocess.Popen) -> None:
    """BentoML's workers leave its process group."""
    for each in family(process):
        with contextlib.suppress(psutil.NoSuchProcess):
            each.kill()


def _is_idle(running: Running) -> bool:
    closed_loop(running.load(1), 16, 0.2)
    before = running.cpu_seconds()
    psutil.cpu_percent(0.5)
    return running.cpu_seconds() - before < 0.2
