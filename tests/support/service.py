"""A cutlayer service in a folder of its own, run through its real commands."""

import contextlib
import json
import os
import secrets
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path
from unittest import mock

import psutil
import urllib3

from cutlayer import Client
from cutlayer.formats.release import Release
from cutlayer.service.queue.jobs import Jobs
from cutlayer.service.queue.worker_reports import WorkerReports
from cutlayer.service.redis.connection import connect
from cutlayer.service.redis.embedded import EmbeddedRedis
from cutlayer.service.registry.api_keys import Keys
from cutlayer.service.registry.rollout import Rollout
from cutlayer.service.settings import Settings

ROOT = Path(__file__).parents[2]
HTTP = urllib3.PoolManager(maxsize=128, retries=False, timeout=40)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def until(condition, seconds=60, every=0.05):
    """Return the condition's first true value. The limit is only there so that a fault cannot hang the run."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(every)
    return value


def family(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        parent = psutil.Process(process.pid)
        return [parent, *parent.children(recursive=True)]
    return []


def alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


class Service(contextlib.ExitStack):
    """Keyword arguments are settings: `lease_seconds=1` sets CUTLAYER_LEASE_SECONDS."""

    def __init__(self, folder, redis_url=None, hold_redis=True, database_url="", **settings):
        super().__init__()
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.log = self.folder / "log"
        self.processes, self.root = [], ROOT
        self.hold_redis = hold_redis and not redis_url
        settings = {
            "home": self.folder / "home",
            "signing_key": self.folder / "publisher.pem",
            "cache": self.folder / "cache",
            "url": self.url,
            "device": "cpu",
            "webhook_allow_hosts": "127.0.0.1",
            **settings,
        }
        self.env = {k: v for k, v in os.environ.items() if not k.startswith(("CUTLAYER_", "REDIS_URL"))}
        self.env |= {f"CUTLAYER_{name.upper()}": str(value) for name, value in settings.items()}
        self.env |= {"PORT": str(self.port), "REDIS_URL": redis_url or "", "DATABASE_URL": database_url}
        self.env["C_FORCE_ROOT"] = "1"
        self.env["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        self.settings = Settings.load(self.env)
        self.redis = connect(self.settings)
        self.jobs = Jobs(self.redis, self.settings)
        self.key = self.publisher = None

    def __enter__(self):
        if self.hold_redis:
            self.enter_context(EmbeddedRedis(self.settings).use())
        self.callback(self.redis.close)
        self.callback(self.stop)
        return self

    def cli(self, *words, check=True, **env):
        done = subprocess.run(
            [sys.executable, "-m", "cutlayer", *map(str, words)], env=self.env | env, capture_output=True, text=True
        )
        assert "Traceback" not in done.stderr, done.stderr
        assert (done.returncode == 0) == check, done.stdout + done.stderr
        return json.loads(done.stdout) if check and "--json" in words else done.stdout if check else done.stderr

    def spawn(self, *command, **env):
        with self.log.open("ab") as log:
            process = subprocess.Popen(
                list(map(str, command)),
                env=self.env | env,
                stdout=log,
                stderr=log,
                start_new_session=True,
                cwd=self.root,
            )
        self.processes.append(process)
        return process

    def start(self, role, *words, wait=True, **env):
        """Start a role. `standin` is a plain Celery worker whose heads misbehave on request."""
        before = self.workers() if wait and role in {"worker", "standin"} else set()
        module = ["celery", "-A", "tests.support.standin", "worker", "-n", secrets.token_hex(4), "--without-mingle"]
        process = self.spawn(
            sys.executable, "-m", *(module if role == "standin" else ["cutlayer", role]), *words, **env
        )
        if wait and role in {"web", "up"}:
            until(lambda: self._running(process) and self.ready())
        if wait and role in {"worker", "standin", "up"}:
            until(lambda: self._running(process) and self.workers() - before)
        return process

    def _running(self, process):
        assert process.poll() is None, self.log.read_text()[-3000:]
        return True

    def workers(self):
        return {worker.name for worker in WorkerReports(self.redis).workers()}

    def ready(self, url=None):
        with contextlib.suppress(urllib3.exceptions.HTTPError):
            return HTTP.request("GET", f"{url or self.url}/readyz").status == 200
        return False

    def kill(self, process, number=signal.SIGKILL):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, number)

    def stop(self, *processes):
        processes = processes or tuple(self.processes)
        for process in processes:
            if process.poll() is None:
                self.kill(process, signal.SIGCONT)
                process.terminate()
        for process in processes:
            try:
                process.wait(20)
            except subprocess.TimeoutExpired:
                self.kill(process)
                process.wait()
            self.processes.remove(process)

    @contextlib.contextmanager
    def rollout(self):
        with mock.patch.dict(os.environ, CUTLAYER_SIGNING_KEY=self.env["CUTLAYER_SIGNING_KEY"]):
            yield Rollout(self.redis, self.settings)

    def publish(self, folder, name, **options):
        with self.rollout() as rollout:
            model = rollout.publish(Release.open(folder), name, unaudited=True, **options)
        self.publisher = model.publishers[0]
        if self.key is None:
            self.key, self.webhook_secret = self.new_key()
        return model.current

    def new_key(self, name=None, models=()):
        key, text = Keys(self.redis).create(name or secrets.token_hex(4), models)
        return text, key.webhook_secrets[0].value

    def client(self, url=None, key=None, **options):
        options = {"publisher": self.publisher, "cache": self.folder / f"cache-{secrets.token_hex(4)}", **options}
        return Client(url or self.url, key or self.key, **options)

    def call(self, method, path, key=None, headers=None, wait=None, **options):
        headers = {"Authorization": f"Bearer {key or self.key}", **(headers or {})}
        headers |= {"Prefer": f"wait={wait}"} if wait else {}
        return HTTP.request(method, self.url + path, headers=headers, **options)

    def submit(self, version, rows, name="m", key=None, wait=None, headers=None, **fields):
        body = {"extractor": version.extractor, "features": rows, **fields}
        return self.call("POST", f"/v1/models/{name}/jobs", key, headers, wait, json=body)

    def ended(self, job_id, key=None):
        def read():
            job = self.call("GET", f"/v1/jobs/{job_id}", key, wait=5).json()
            return job.get("ended_at") and job

        return until(read)

    def token(self, key=None, **fields):
        return self.call("POST", "/v1/tokens", key, json=fields).json()["token"]

    def redis_pid(self):
        return self.redis.info("server")["process_id"]
