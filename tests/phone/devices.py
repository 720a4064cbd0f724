"""The devices that tests and benchmarks run: Node, Chromium as a phone, and an old onnxruntime."""

import contextlib
import io
import json
import subprocess
import sys
import threading
from base64 import b64encode
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from shutil import copy, which

from playwright.sync_api import sync_playwright

from tests.support.service import ROOT

JS = ROOT / "js"
CHROMIUM = which("chromium") or which("chromium-browser") or which("google-chrome")
# Not localhost, which a browser treats as secure: a phone on plain HTTP has no crypto.subtle and no Cache API.
HOST = "phone.test"
PHONE = {"viewport": {"width": 390, "height": 844}, "device_scale_factor": 2, "is_mobile": True, "has_touch": True}
# Optimising the runtime's WebAssembly takes half of a short test's time.
QUICK_START = ["--no-wasm-tier-up", "--no-wasm-dynamic-tiering"]
PRELUDE = """
import * as cutlayer from "cutlayer";
import * as runtime from "onnxruntime-web";
import { readFileSync } from "node:fs";
runtime.env.wasm.numThreads = 1;
const given = JSON.parse(readFileSync(0, "utf8"));
const client = (options) => new cutlayer.Client({ ...given, runtime, ...options });
"""
LIBRARY = """
import * as runtime from "onnxruntime-web/wasm";
import * as cutlayer from "./src/index.ts";
import { clip } from "./src/inputs/audio.ts";
import { pixels } from "./src/inputs/image.ts";
runtime.env.wasm.numThreads = 1;
const blob = (text) => new Blob([Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0))]);
Object.assign(window, { runtime, cutlayer, clip, pixels, blob });
"""
PIXELS = """({input, file}) => pixels(input, blob(file)).then(
    ({shape, data}) => ({shape, data: [...data]}), ({name, message}) => ({error: name, message}))"""
CLIP = """({input, file}) => clip(input, blob(file)).then(
    ({data}) => ({data: [...data]}), ({name, message}) => ({error: name, message}))"""
LABELS = """async ({name, samples, files, ...options}) => {
    const model = await new cutlayer.Client({...options, runtime}).model(name);
    return (await model.predictMany(files ? samples.map(blob) : samples)).map(({label}) => label);
}"""


def saved(picture, kind, **options):
    picture.save(buffer := io.BytesIO(), kind, **options)
    return b64encode(buffer.getvalue()).decode()


def run(*command, cwd=JS, **options):
    done = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True, timeout=600, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def build():
    if not (JS / "node_modules").is_dir():
        run("npm", "ci")
    run("npm", "run", "build")
    run("npm", "run", "build:page")


def node(code, cache, **given):
    """Run the body of an async function with `given` and `client()` in scope, and return its result."""
    script = f"{PRELUDE}console.log(JSON.stringify(await (async () => {{ {code} }})()));"
    options = {"input": json.dumps(given), "env": {"XDG_CACHE_HOME": str(cache)}}
    return json.loads(run(which("node"), *QUICK_START, "--input-type=module", "-e", script, **options))


@contextlib.contextmanager
def chromium(*flags):
    rules = f"MAP {HOST} 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    flags = [*flags, f"--host-resolver-rules={rules}", "--no-proxy-server", "--disable-gpu"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=flags)


def outside(url):
    return url.replace("127.0.0.1", HOST)


def local(url):
    """For WebKit, which has no setting that maps a name to an address."""
    return url.replace(HOST, "localhost")


@contextlib.contextmanager
def site(folder):
    """An app's own site, on another origin than the service, whose page holds the client. Gives its URL."""

    class Handler(SimpleHTTPRequestHandler):
        def log_message(*_):
            pass

    (folder / "index.html").write_text('<script type="module" src="app.js"></script>')
    (folder / "app.js").write_text(run(JS / "node_modules/.bin/esbuild", "--bundle", "--format=esm", input=LIBRARY))
    copy(JS / "node_modules/onnxruntime-web/dist/ort-wasm-simd-threaded.wasm", folder)
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"http://{HOST}:{server.server_port}"
        finally:
            server.shutdown()


def self_test_on_old_runtime(releases):
    """Open each release's bundle on onnxruntime 1.17, in an environment that is made once. Returns the version."""
    folder = ROOT / ".tools" / "onnxruntime-1.17"
    python = folder / "bin" / "python"
    if not (folder / "ready").exists():
        run(sys.executable, "-m", "venv", "--clear", "--without-pip", folder)
        wanted = ["onnxruntime==1.17.*", "numpy<2", "msgspec", "pillow", "tokenizers<1"]
        # Its other dependencies serve only its tools.
        run(sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", "--no-compile", *wanted)
        (folder / "ready").touch()
    script = """
import sys, onnxruntime
from cutlayer.formats.bundle import Bundle
from cutlayer.device.extractor import Extractor
for path in sys.argv[1:]:
    Extractor(Bundle.read(open(path, "rb").read()), threads=1)
print(onnxruntime.__version__)
"""
    return run(python, "-c", script, *(Path(release) / "extractor.bundle" for release in releases), cwd=ROOT).strip()
