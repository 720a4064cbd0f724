"""Runs a page of the manual as a reader would: its examples in order, in one shell.

A block marked `sh`, `python` or `js` is run. Words after the language, which Markdown does not show, change that:
`file=NAME` saves the block for a later one to start, and `unrun` marks one that needs the internet or a cluster.
"""

import re
import shlex
import subprocess
from typing import NamedTuple

from tests.support.service import ROOT

RUNNERS = {"python": ("py", "python"), "js": ("mjs", "node")}


class Example(NamedTuple):
    language: str
    marks: str
    code: str


def examples(page):
    blocks = re.findall(r"^```(\w*)(.*?)\n(.*?)^```$", (ROOT / page).read_text(), re.MULTILINE | re.DOTALL)
    return [Example(*block) for block in blocks]


def follow(page, service, folder):
    """Run the page's examples in `folder`, with the service's environment, and return what they printed."""
    script = [
        "set -eo pipefail",
        f"cd {shlex.quote(str(folder))}",
        "trap 'kill $(jobs -p) 2>/dev/null || :; wait' EXIT",
    ]
    for number, (language, marks, code) in enumerate(examples(page)):
        if named := re.search(r"file=(\S+)", marks):
            (folder / named[1]).write_text(code)
        elif "unrun" in marks:
            continue
        elif language == "sh":
            script.append(code)
        elif language in RUNNERS:
            suffix, runner = RUNNERS[language]
            (folder / f"example{number}.{suffix}").write_text(code)
            script.append(f"{runner} example{number}.{suffix}")
    before = service.log.stat().st_size if service.log.exists() else 0
    known = {"CUTLAYER_KEY": service.key, "CUTLAYER_PUBLISHER": service.publisher}
    shell = service.spawn("bash", "-c", "\n".join(script), **{name: value for name, value in known.items() if value})
    try:
        shell.wait(240)
    except subprocess.TimeoutExpired:
        service.kill(shell)
    printed = service.log.read_bytes()[before:].decode()
    assert shell.returncode == 0, printed[-4000:]
    assert "Traceback" not in printed, printed[-4000:]
    return printed
