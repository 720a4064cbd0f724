"""A PostgreSQL server of the tests' own. It refuses to run as root, so root runs it as `nobody`."""

import contextlib
import os
import secrets
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import psutil
import psycopg

from tests.support.service import alive, family, free_port, until


class PostgreSQL(contextlib.ExitStack):
    def __enter__(self):
        program = shutil.which("postgres")
        assert program, "PostgreSQL is not on PATH. Run `scripts/get-program postgres`."
        self.programs = Path(program).resolve().parent
        # Not pytest's folder, which only its owner may enter.
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="cutlayer-postgresql-")))
        self.as_user = {"user": "nobody"} if os.getuid() == 0 else {}
        if self.as_user:
            shutil.chown(self.folder, "nobody")
        self.port = free_port()
        command = [self.programs / "initdb", "--no-sync", "--auth=trust", "--username=cutlayer", "-E", "UTF8", "data"]
        subprocess.run(command, cwd=self.folder, check=True, capture_output=True, **self.as_user)
        self.start()
        self.callback(self.stop)
        return self

    def start(self):
        options = ["-D", "data", "-h", "127.0.0.1", "-p", str(self.port), "-k", ""]
        with (self.folder / "log").open("ab") as log:
            self.process = subprocess.Popen(
                [self.programs / "postgres", *options], cwd=self.folder, stdout=log, stderr=log, **self.as_user
            )
        until(self._answers)

    def stop(self):
        self.process.send_signal(signal.SIGINT)
        self.process.wait()

    def signal_all(self, number):
        processes = family(self.process)
        for process in processes:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.send_signal(number)
        return processes

    def kill(self):
        processes = self.signal_all(signal.SIGKILL)
        self.process.wait()
        until(lambda: not any(map(alive, processes)))

    def url(self, database="postgres"):
        return f"postgresql://cutlayer@127.0.0.1:{self.port}/{database}"

    def new_database(self):
        """Make an empty database, and return its URL."""
        name = f"test_{secrets.token_hex(4)}"
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.url(name)

    def _answers(self):
        # After a kill it exits until the last of its old processes has let go of its shared memory.
        if self.process.poll() is not None:
            log = (self.folder / "log").read_text()[-1000:]
            assert "is still in use" in log, log
            self.start()
        with contextlib.suppress(psycopg.OperationalError), psycopg.connect(self.url()):
            return True
        return False
