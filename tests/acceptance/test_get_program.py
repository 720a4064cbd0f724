"""scripts/get-program, with a PATH that holds only stand-ins for the package managers."""

import shutil
import subprocess

import pytest

from tests.support.service import ROOT

SUPPLY = 'echo "${0##*/} $*"; case $1 in install) ln -s "$0" "${0%/*}/npm" ;; update) exit 100 ;; esac'
ROOT_USER, PLAIN_USER = {"id": "echo 0"}, {"id": "echo 1000"}


@pytest.mark.parametrize(
    ("programs", "status", "said"),
    [
        (ROOT_USER | {"apt-get": SUPPLY}, 0, "--no-install-recommends nodejs npm"),
        (PLAIN_USER | {"apt-get": SUPPLY, "sudo": 'echo as root; "$@"'}, 0, "as root\napt-get install"),
        (PLAIN_USER | {"apt-get": SUPPLY, "brew": SUPPLY}, 0, "brew install node"),
        (PLAIN_USER | {"conda": "exit 1", "brew": SUPPLY}, 0, "brew install node"),
        (PLAIN_USER | {"brew": "exit 0"}, 1, "Install it, and run this again"),
        (PLAIN_USER, 1, "Install it, and run this again"),
    ],
)
def test_each_package_manager_is_tried_in_turn(tmp_path, programs, status, said):
    for folder in ("bin", "scripts"):
        (tmp_path / folder).mkdir()
    for name in ("dirname", "env", "ln"):
        (tmp_path / "bin" / name).symlink_to(shutil.which(name))
    for name, code in programs.items():
        (tmp_path / "bin" / name).write_text(f"#!/bin/sh\n{code}\n")
        (tmp_path / "bin" / name).chmod(0o755)
    script = shutil.copy(ROOT / "scripts/get-program", tmp_path / "scripts")
    done = subprocess.run([script, "node"], env={"PATH": str(tmp_path / "bin")}, capture_output=True, text=True)
    assert (done.returncode, said in done.stdout + done.stderr) == (status, True), done
