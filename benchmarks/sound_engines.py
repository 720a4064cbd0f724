"""Asks Python, Chromium, Firefox and WebKit about the same spoken digits, through the running service.

Prints the last figure in docs/sound.md. The releases come from `cutlayer train` or `cutlayer cut` on those digits.
"""

import argparse
import base64
import io
import itertools
import tempfile
from contextlib import ExitStack
from pathlib import Path

import soundfile

from benchmarks.privacy import show
from benchmarks.sound import held_out_files, saved
from tests.phone import devices, webdriver
from tests.support.service import Service

FORMATS = [(8000, "WAV"), (48_000, "WAV"), (44_100, "MP3"), (22_050, "FLAC"), (16_000, "OGG")]
# WebDriver gives one script only so long.
PART = 100


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("releases", type=Path, nargs="+")
    options = parser.parse_args()
    recordings = zip(held_out_files(options.data / "spoken-digits" / "recordings.zip"), itertools.cycle(FORMATS))
    files = [saved(soundfile.read(io.BytesIO(file))[0], *form) for (file, _), form in recordings]
    encoded = [base64.b64encode(file).decode() for file in files]

    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        site = stack.enter_context(devices.site(scratch)).replace(devices.HOST, "127.0.0.1")
        service = stack.enter_context(Service(scratch / "service", cors_origins=site))
        names = [f"release-{number}" for number in range(len(options.releases))]
        for name, release in zip(names, options.releases, strict=True):
            service.publish(release, name, accept_leak=True)
        service.start("up")
        client = service.client(timeout=600)
        expected = {name: [result.label for result in client.model(name).predict_many(files)] for name in names}

        rows = [[release.name, f"{len(files):,}"] for release in options.releases]
        for engine in (devices.chromium, webdriver.firefox, webdriver.webkit):
            with engine() as browser:
                page = browser.new_page() if engine is devices.chromium else browser
                page.goto(site)
                for name, row in zip(names, rows, strict=True):
                    access = {"url": service.url, "key": service.token(), "publisher": service.publisher}
                    given = {"name": name, "files": True, "timeoutMs": 200_000, **access}
                    labels = []
                    for start in range(0, len(files), PART):
                        labels += page.evaluate(devices.LABELS, given | {"samples": encoded[start : start + PART]})
                    same = sum(a == b for a, b in zip(labels, expected[name], strict=True))
                    row.append(f"{100 * same / len(files):.1f}")
    show("Release, Samples, Chromium, Firefox, WebKit", rows)


if __name__ == "__main__":
    main()
