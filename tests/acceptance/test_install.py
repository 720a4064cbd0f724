"""cutlayer as users get it: from a wheel or a git URL, away from the checkout."""

import importlib.metadata
import shutil
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import numpy as np
import pytest
from packaging.requirements import Requirement

from tests.support.service import ROOT, Service

SITE = Path(sysconfig.get_path("purelib"))


@pytest.fixture(autouse=True, scope="module")
def away_from_the_checkout():
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("PYTHONPATH", raising=False)
        yield


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    return done.returncode, done.stdout + done.stderr


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """A repository of the working tree's files."""
    folder = tmp_path_factory.mktemp("repository")
    for name in run("git", "ls-files", "-co", "--exclude-standard", cwd=ROOT)[1].splitlines():
        if (ROOT / name).exists():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name, follow_symlinks=False)
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for words in (["init"], ["add", "."], [*identity, "commit", "-m", "test"]):
        assert run("git", *words, cwd=folder)[0] == 0
    return folder


@pytest.fixture(scope="module")
def wheel(repository, tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    code, output = run(sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, repository)
    assert code == 0, output
    return next(folder.glob("*.whl"))


def install(folder, source, extra):
    """An environment with cutlayer and only what it declares, linked from this one to save downloading it again."""
    run(sys.executable, "-m", "venv", "--without-pip", folder)
    pip = [sys.executable, "-m", "pip", "--python", folder / "bin/python", "install", "--no-deps", "--no-index", source]
    code, output = run(*pip)
    assert code == 0, output
    site = next(folder.glob("lib/*/site-packages"))
    (installed,) = importlib.metadata.distributions(path=[str(site)])
    pending, seen = [(installed, extra)], set()
    while pending:
        distribution, wanted = pending.pop()
        for need in map(Requirement, distribution.requires or ()):
            if not need.marker or need.marker.evaluate({"extra": wanted}):
                fresh = {(need.name, each) for each in {"", *need.extras}} - seen
                seen |= fresh
                pending += [(importlib.metadata.distribution(name), each) for name, each in fresh]
        for top in {file.parts[0] for file in distribution.files} - {"..", "__pycache__"}:
            if not (site / top).exists():
                (site / top).symlink_to(SITE / top)
    return folder / "bin"


def test_a_git_url_installs_the_same_files_as_the_wheel(tmp_path, repository, wheel):
    pip = [sys.executable, "-m", "pip", "wheel", "--no-deps", "--no-index", "--no-build-isolation", "-w", tmp_path]
    code, output = run(*pip, f"git+{repository.as_uri()}")
    assert code == 0, output
    with zipfile.ZipFile(wheel) as built, zipfile.ZipFile(tmp_path / wheel.name) as cloned:
        assert {f.filename: f.CRC for f in cloned.filelist} == {f.filename: f.CRC for f in built.filelist}
        assert ("cutlayer/app/page_build/index.html" in cloned.namelist()) == bool(shutil.which("npm"))


def test_without_node_the_build_goes_on_and_says_that_it_has_no_page(tmp_path, repository):
    command = [sys.executable, "setup.py", "egg_info", "--egg-base", tmp_path, "build_py", "--build-lib", tmp_path]
    code, output = run(*command, cwd=repository, env={"PATH": str(tmp_path)})
    assert (code, "needs Node" in output) == (0, True), output
    assert (tmp_path / "cutlayer/app/routes/page.py").is_file()
    assert not (tmp_path / "cutlayer/app/page_build").exists()


def test_the_demo_runs_from_an_install(tmp_path, wheel):
    programs = install(tmp_path / "env", wheel, "all")
    # A user's own modules with our folders' names must not get in the way.
    for name in ("app", "workers", "training", "celery", "flask"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit('the wrong module')")
    code, output = run(programs / "cutlayer", "demo", "--once", cwd=tmp_path, env=Service(tmp_path).env)
    assert code == 0, output
    assert "Warm shutdown" not in output
    assert output.count("a handwritten") == 5
    right, total = map(int, output.split("signature verified, ")[1].split(" right")[0].split(" of "))
    assert right / total > 0.95
    assert int(output.split(" of 30 drawings")[0].split()[-1]) >= 27
    assert int(output.split(" of 50 symbols")[0].split()[-1]) >= 42
    assert not list(tmp_path.rglob("redis.sock"))


def test_the_base_install_predicts_and_names_missing_extras(tmp_path, wheel, live, coded_release):
    programs = install(tmp_path / "env", wheel, "")
    for absent in ("torch", "flask", "redis"):
        assert "No module named" in run(programs / "python", "-c", f"import {absent}", cwd=tmp_path)[1]
    np.save(tmp_path / "sample.npy", coded_release[1][0])
    env = live.env | {"PYTHONPATH": "", "CUTLAYER_KEY": live.key, "CUTLAYER_PUBLISHER": live.publisher}
    output = run(programs / "cutlayer", "predict", "coded", "sample.npy", cwd=tmp_path, env=env)[1]
    assert output.startswith(f"sample.npy\t{coded_release[2][0]}\t")
    for words, extra in [
        ("web", "server"),
        ("worker", "worker"),
        ("keys create k", "server"),
        ("publish r --name n", "server"),
        ("train d.npz --label l --out o", "train"),
        ("demo", "all"),
    ]:
        code, output = run(programs / "cutlayer", *words.split(), cwd=tmp_path, env=env)
        assert (code, f"cutlayer[{extra}]" in output, "Traceback" in output) == (1, True, False), output


def test_the_server_extra_serves_without_torch(tmp_path, wheel, make_service):
    programs, service = install(tmp_path / "env", wheel, "server"), make_service()
    assert "No module named" in run(programs / "python", "-c", "import torch", cwd=tmp_path)[1]
    service.root = tmp_path
    service.spawn(programs / "cutlayer", "web")
    assert service.client(timeout=60).model("m").submit([np.ones(12)]).status == "queued"
