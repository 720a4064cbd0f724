"""The steps of `cutlayer demo`. It has a home and a signing key of its own, so it touches no real service."""

import contextlib
import json
import os
import queue
import secrets
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.datasets import load_digits

from cutlayer import Client, verify_webhook
from cutlayer.app.routes import page
from cutlayer.cli import demo_symbols, page_link
from cutlayer.cli.demo_drawings import drawings
from cutlayer.cli.session import session
from cutlayer.client import Model
from cutlayer.errors import CutlayerError, InputError
from cutlayer.formats.features import Array
from cutlayer.formats.release import Release
from cutlayer.service.ops.supervisor import stop_with_parent
from cutlayer.service.registry import sign_ins
from cutlayer.service.registry.api_keys import Keys
from cutlayer.service.registry.rollout import Rollout
from cutlayer.service.settings import Settings
from cutlayer.training import train

SHOWN = 5
TAUGHT = ("first", "second", "third")
TRIES = 10
UNTAUGHT = 50
DEFAULT_PORT = 8000
# Of scikit-learn's 1,797 digits. The rest are the test.
SCANS_TO_TRAIN = 1000
DRAWINGS_TO_TRAIN = 700


def run(once: bool, host: str, port: int | None) -> None:
    home = Settings.load().home_path / "demo"
    os.environ.pop("REDIS_URL", None)
    for name in ("STORE", "PUBLISHER", "POOLS", "REPLICAS", "CONSOLE_SIGN_INS"):
        os.environ.pop(f"CUTLAYER_{name}", None)
    os.environ.update(
        CUTLAYER_HOME=str(home),
        CUTLAYER_SIGNING_KEY=str(home / "demo-only-signing-key.pem"),
        CUTLAYER_WEBHOOK_ALLOW_HOSTS="127.0.0.1",
        CUTLAYER_LOG_LEVEL="warning",
    )
    port = _usable_port(host, port)
    home.mkdir(parents=True, exist_ok=True)
    with session() as (redis, settings), demo_symbols.training(home) as wait_for_symbols:
        print('1. Training "even or odd" on handwritten digits, while hiding which digit was written.', flush=True)
        images, digits = train_digits(home)
        _describe_audit(home)
        published = Rollout(redis, settings).publish(Release.open(home / "release"), "digits")
        key, text = Keys(redis).create(f"demo-{secrets.token_hex(3)}")
        url, publisher = _url(host, port), published.publishers[0]
        with _service(host, port) as service:
            print(f'2. Published as "digits", and serving on {url}.', flush=True)
            client = Client(url, text, publisher=publisher, cache=home / "cache", timeout=60)
            model = client.model("digits")
            _by_poll(model, images[:SHOWN], digits[:SHOWN])
            _by_webhook(model, images[SHOWN:], digits[SHOWN:], key.webhook_secrets[0].value)
            print("5. Training on made-up symbols, so that it can learn new ones from three drawings.", flush=True)
            symbols = Release.open(wait_for_symbols())
            # Nothing here is private, and a symbol's features are meant to say much about its shape.
            Rollout(redis, settings).publish(symbols, "symbols", accept_leak=True)
            print(f"   The audit's report: {symbols.folder / 'report.html'}")
            as_a_phone = Client(url, client.create_token(enroll=True).token, publisher=publisher, cache=home / "cache")
            _teach(as_a_phone.model("symbols"))
            if not once:
                np.save(home / "digit.npy", images[0])
                print(f"\nTry it from another terminal:\n  export CUTLAYER_URL={url} CUTLAYER_PUBLISHER={publisher}")
                print(f"  export CUTLAYER_KEY={text}\n  {sys.argv[0]} predict digits {home / 'digit.npy'}")
                token = client.create_token(ttl=24 * 3600, enroll=True).token
                _invite(page_link.for_phones(url), token, publisher)
                _, secret = sign_ins.SignIns(settings).create("demo", 24 * 3600)
                print(f"\nWatch the service in its console:\n{sign_ins.link(url, secret)}")
                print("\nCtrl-C stops the service.", flush=True)
                with contextlib.suppress(KeyboardInterrupt):
                    service.wait()


def _invite(url: str, token: str, publisher: str) -> None:
    if not page.is_built():
        print(f"\n{page.HOW_TO_GET}")
        return
    for name, what in {"digits": "Draw a digit", "symbols": "Teach it a symbol of your own"}.items():
        link = page_link.page_link(url, token, publisher, name)
        if page_link.is_local(link):
            print(f"\n{what} in this machine's browser. For a phone, run the demo with --host 0.0.0.0.")
        else:
            print(f"\n{what} on a phone that is on this machine's network:")
            page_link.print_qr_code(link)
        print(link)


def train_digits(folder: Path) -> tuple[Array, Array]:
    """Train and audit `folder`/release. Returns the images that training never saw, and their digits."""
    data, random = load_digits(), np.random.default_rng(0)
    order = random.permutation(len(data.target))
    scans = (data.images[order] * 255 / 16).round().astype(np.uint8)
    drawn, drawn_digits = drawings(DRAWINGS_TO_TRAIN, random)
    images, digits = np.concatenate([drawn, scans]), np.concatenate([drawn_digits, data.target[order]])
    # Only real handwriting is tested.
    test = np.arange(len(digits)) >= DRAWINGS_TO_TRAIN + SCANS_TO_TRAIN
    parity, split = np.where(digits % 2, "odd", "even"), np.where(test, "test", "train")
    np.savez(folder / "digits.npz", x=images, parity=parity, digit=digits, split=split)
    train(
        folder / "digits.npz", label="parity", private="digit", split="split", drawing="digit", out=folder / "release"
    )
    return images[test], digits[test]


def _describe_audit(home: Path) -> None:
    report = json.loads((home / "release" / "report.json").read_bytes())
    leak = report["private"]["digit"]
    print(f"   Accuracy {report['accuracy']:.1%}. Bits per sample: {report['bits']:g}. Verdict: {report['verdict']}.")
    print(f"   An attacker names the digit {leak['attack']:.0%} of the time from the features,")
    print(f"   {leak['floor']:.0%} from the right answer alone, and {leak['raw']:.0%} from the image.")
    print(f"   The audit's report: {home / 'release' / 'report.html'}")


def _by_poll(model: Model, images: Array, digits: Array) -> None:
    print("3. Results by poll. Each image stays here, and only its features leave:")
    for image, digit in zip(images, digits, strict=True):
        (result,) = model.submit([image]).wait().results or []
        print(
            f"   a handwritten {digit} -> {model.extract([image])[0].tolist()} -> {result.label} ({result.score:.2f})"
        )


def _by_webhook(model: Model, images: Array, digits: Array, secret: str) -> None:
    events: queue.Queue[dict[str, Any]] = queue.Queue()

    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            body = self.rfile.read(int(self.headers["Content-Length"]))
            events.put(verify_webhook(body, dict(self.headers), secret))
            self.send_response(204)
            self.end_headers()

        def log_message(self, *_: Any) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Receiver) as receiver:
        threading.Thread(target=receiver.serve_forever, daemon=True).start()
        model.submit(images, webhook_url=f"http://127.0.0.1:{receiver.server_port}/")
        try:
            event = events.get(timeout=60)
        except queue.Empty:
            raise CutlayerError("No webhook arrived within a minute.") from None
        finally:
            receiver.shutdown()
    labels = [result["label"] for result in event["data"]["results"]]
    right = sum(label == ("odd" if digit % 2 else "even") for label, digit in zip(labels, digits, strict=True))
    print(f"4. Results by webhook: {event['type']}, signature verified, {right} of {len(labels)} right.", flush=True)


def _teach(model: Model) -> None:
    print("6. A live gallery. Three new symbols are each drawn three times and enrolled, and then drawn again:")
    random = np.random.default_rng(1)
    symbols = demo_symbols.invent(len(TAUGHT) + UNTAUGHT, random)
    taught = dict(zip(TAUGHT, symbols, strict=False))
    for name, symbol in taught.items():
        model.enroll(demo_symbols.drawings(symbol, 3, random), label=name, gallery="own")

    def answers(drawn: list[Array]) -> list[str | None]:
        return [result.label for result in model.predict_many(drawn, gallery="own")]

    right = sum(answers(demo_symbols.drawings(symbol, TRIES, random)).count(name) for name, symbol in taught.items())
    others = answers([demo_symbols.drawings(symbol, 1, random)[0] for symbol in symbols[len(TAUGHT) :]])
    print(f"   {right} of {TRIES * len(TAUGHT)} drawings were recognised.")
    print(f"   {others.count(None)} of {UNTAUGHT} symbols that it was not taught got no match.", flush=True)


@contextlib.contextmanager
def _service(host: str, port: int) -> Iterator["subprocess.Popen[bytes]"]:
    command = [sys.executable, "-P", "-m", "cutlayer", "up", f"--host={host}", f"--port={port}"]
    with subprocess.Popen(command, preexec_fn=stop_with_parent) as process:
        try:
            yield process
        finally:
            process.terminate()
            process.wait()


def _usable_port(host: str, wanted: int | None) -> int:
    """Checked before training, so that a mistake costs no wait."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    # Port 0 asks for any free one.
    for port in [wanted] if wanted else [DEFAULT_PORT, 0]:
        try:
            with socket.create_server((host, port), family=family) as probe:
                return int(probe.getsockname()[1])
        except OSError as error:
            cause = error.strerror
    raise InputError(f"Cannot listen on {host}: {cause}. Choose another --host or --port.")


def _url(host: str, port: int) -> str:
    """The address at which this machine reaches a service that listens on `host`."""
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
