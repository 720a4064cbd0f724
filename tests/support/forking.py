"""Starts roles by forking a process that has already imported their libraries, which takes a tenth of the time."""

import importlib
import os
import runpy
import signal
import subprocess
import sys

import psutil

from tests.support.service import alive, family, until

# None of these reads the settings or starts a thread when it is imported.
PRELOADED = [
    "aiohttp",
    "celery.bin.celery",
    "celery.apps.worker",
    "cutlayer.cli",
    "cutlayer.workers.inference.worker",
    "cutlayer.service.ledger.mover",
]


class Forker:
    def __init__(self, service, **env):
        with service.log.open("ab") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-m", __name__],
                env=service.env | env,
                cwd=service.root,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )
        self.started = []

    def start(self, *words):
        """As `python -m WORDS`, in a session of its own."""
        print(*words, file=self.process.stdin, flush=True)
        pid = int(self.process.stdout.readline())
        self.started.append(psutil.Process(pid))
        until(lambda: os.getsid(pid) == pid, every=0.001)
        return self.started[-1]

    def kill(self, process):
        """Kill it with all that it has started, and wait until its port is free."""
        self.started.remove(process)
        members = family(process) if process.is_running() else []
        if members:
            os.killpg(process.pid, signal.SIGKILL)
        until(lambda: not any(map(alive, members)), every=0.005)

    def close(self):
        for process in list(self.started):
            self.kill(process)
        self.process.communicate()


def serve():
    for name in PRELOADED:
        importlib.import_module(name)
    # The system then reaps the children.
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    for line in sys.stdin:
        if pid := os.fork():
            print(pid, flush=True)
            continue
        os.setsid()
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
        sys.argv = line.split()
        runpy.run_module(sys.argv[0], run_name="__main__")
        return


if __name__ == "__main__":
    serve()
