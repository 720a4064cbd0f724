"""The files in deploy/, as far as they can be checked without a Docker engine or a cluster."""

import itertools
import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import yaml

from tests.support.releases import rows
from tests.support.service import ROOT

DEPLOY = ROOT / "deploy"


class Build:
    """Follows the Dockerfile. Each stage is a folder that holds only what the stage copies."""

    def __init__(self, folder):
        self.folder, self.stage, self.workdir = folder, None, None
        self.env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        self.env["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        # pip downloads and installs nothing. It reads PIP_NO_BUILD_ISOLATION inverted, so 0 switches that on.
        self.env |= {"PIP_NO_INDEX": "1", "PIP_NO_DEPS": "1", "PIP_DRY_RUN": "1", "PIP_NO_BUILD_ISOLATION": "0"}

    def follow(self, line):
        instruction, _, rest = line.partition(" ")
        if instruction == "FROM":
            self.start(*rest.split(" AS "))
        elif instruction == "WORKDIR":
            self.workdir = self.stage / rest.lstrip("/")
            self.workdir.mkdir(parents=True)
        elif instruction == "COPY":
            self.copy(*rest.split())
        # Making an account would change this machine.
        elif instruction == "RUN" and not rest.startswith("useradd"):
            self.run(rest)

    def start(self, base, name):
        self.stage = self.workdir = self.folder / name
        if (self.folder / base).is_dir():
            shutil.copytree(self.folder / base, self.stage)
        self.stage.mkdir(exist_ok=True)

    def copy(self, *words):
        *sources, target = words
        context = ROOT
        if sources[0].startswith("--from="):
            context = self.folder / sources.pop(0).removeprefix("--from=")
        matches = [list(context.glob(pattern.lstrip("/"))) for pattern in sources]
        assert all(matches), sources
        for source in itertools.chain(*matches):
            if source.is_dir():
                ignore = shutil.ignore_patterns("node_modules", "__pycache__", "page_build")
                shutil.copytree(source, self.workdir / target, symlinks=True, ignore=ignore, dirs_exist_ok=True)
            else:
                shutil.copy(source, self.workdir / target)

    def run(self, command):
        command = command.replace("npm ci", 'ln -s "$INSTALLED" node_modules')
        env = self.env | {"INSTALLED": str(ROOT / "js/node_modules")}
        done = subprocess.run(["sh", "-c", command], cwd=self.workdir, env=env, capture_output=True, text=True)
        assert done.returncode == 0, f"{command}\n{done.stdout[-2000:]}{done.stderr[-2000:]}"


def test_each_stage_of_the_dockerfile_runs_on_what_it_copies(tmp_path):
    if not (ROOT / "js/node_modules").is_dir():
        pytest.skip("The TypeScript client's packages are not installed")
    build = Build(tmp_path)
    for line in (DEPLOY / "Dockerfile").read_text().splitlines():
        build.follow(line)
    for image in ("web", "worker"):
        (wheel,) = (tmp_path / image).rglob("*.whl")
        with zipfile.ZipFile(wheel) as archive:
            needed = ["app/page_build/main.js", "workers/celery.py", "service/ledger/migrations/versions/0001_jobs.py"]
            assert {f"cutlayer/{name}" for name in needed} <= set(archive.namelist())


def test_compose_keeps_its_password_and_gives_every_role_the_settings(tmp_path):
    text = (DEPLOY / "compose.yaml").read_text()
    commands = re.findall(r"^ *#   (.+)", text, re.MULTILINE)
    (tmp_path / "deploy").mkdir()
    subprocess.run(["sh", "-c", commands[0]], cwd=tmp_path, check=True)
    assert re.fullmatch(
        r"REDIS_PASSWORD=[0-9a-f]{32}\nPOSTGRES_PASSWORD=[0-9a-f]{32}\n", (tmp_path / "deploy/.env").read_text()
    )
    assert all(command.startswith("docker compose -f deploy/compose.yaml ") for command in commands[1:])
    services = yaml.safe_load(text)["services"]
    assert {services[role]["env_file"][0]["path"] for role in ("admin", "web", "webhooks", "worker")} == {".env"}
    assert all("@postgres/" in services[role]["environment"]["DATABASE_URL"] for role in ("admin", "web", "worker"))


def test_the_figure_that_keda_polls_stays_above_zero_while_a_pool_keeps_up(live):
    objects = {each["kind"]: each for each in yaml.safe_load_all((DEPLOY / "kubernetes.yaml").read_text())}
    trigger = objects["ScaledObject"]["spec"]["triggers"][0]["metadata"]
    assert live.submit(live.version, rows(1), wait=25).json()["status"] == "succeeded"
    assert live.call("GET", urlsplit(trigger["url"]).path).json()[trigger["valueLocation"]] >= 1
