"""An app developer's pages, followed against a running service."""

import json
import re
import shutil
from unittest import mock

import pytest
from PIL import Image

from tests.phone import devices, kinds
from tests.support.manual import follow
from tests.support.service import free_port

TYPED_APP = """
import { Client, type Result } from "cutlayer";
import * as runtime from "onnxruntime-web";
const model = await new Client({ url: "", key: () => fetch("/token"), publisher: "", runtime }).model("m");
export const result: Result = await model.predict("text");
// @ts-expect-error: the types are real, and not `any`
await model.predict("text", { topK: "many" });
"""


@pytest.fixture
def service(live, tmp_path, tmp_path_factory):
    digits = kinds.trained(tmp_path_factory, "digits")
    live.publish(digits.folder, "digits")
    # The data set begins with the digits 0 to 9.
    Image.fromarray(digits.samples[3]).save(tmp_path / "digit.png")
    env = {"CUTLAYER_WEBHOOK_SECRET": live.webhook_secret, "XDG_CACHE_HOME": str(tmp_path / "cache")}
    # Other tests read the service's own log, so what the examples print stays out of it.
    with mock.patch.dict(live.env, env), mock.patch.object(live, "log", tmp_path / "printed"):
        yield live


@pytest.mark.skipif(not (devices.JS / "node_modules").is_dir(), reason="`make page` has not run")
def test_an_app_on_the_packed_client_gets_its_result_and_its_backend_the_webhook(service, tmp_path):
    # A copy, because packing rebuilds files that other tests are reading.
    source, app = tmp_path / "cutlayer" / "js", tmp_path / "app"
    shutil.copytree(devices.JS, source, ignore=shutil.ignore_patterns("node_modules", "dist"))
    (source / "node_modules").symlink_to(devices.JS / "node_modules")
    app.mkdir()
    (app / "package.json").write_text("{}")
    service.env.update(PORT=str(free_port()), npm_config_prefer_offline="true", npm_config_audit="false")
    printed = follow("docs/javascript.md", service, app)
    assert "The app got odd" in printed
    assert "job.succeeded for user-7: odd" in printed
    assert (app / "node_modules/cutlayer/LICENSE").read_text() == (devices.JS.parent / "LICENSE").read_text()

    (app / "typed.mts").write_text(TYPED_APP)
    devices.run(
        devices.JS / "node_modules/.bin/tsc", "--strict", "--noEmit", "--module", "nodenext", "typed.mts", cwd=app
    )
    # Only a text model loads this part, and with it the last of the package's dependencies.
    devices.run("node", "node_modules/cutlayer/dist/inputs/text.js", cwd=app)


def test_the_python_client(service, tmp_path):
    printed = follow("docs/python.md", service, tmp_path)
    assert len(re.findall(r"odd [\d.]+ \[Scored", printed)) == 3
    assert "order 7 odd" in printed
    assert "digit.png\todd\t" in printed


def test_a_webhook_in_python(service, tmp_path):
    assert "job.succeeded odd" in follow("docs/webhooks.md", service, tmp_path)


def test_listing_usage_and_erasure(service, tmp_path):
    printed = follow("docs/ledger.md", service, tmp_path)
    assert re.search(r"^order-12 .* odd$", printed, re.MULTILINE)
    assert '"subject":"user-7","reference":"order-12"' in printed
    assert re.search(r"DAY +KEY .* HEAD SECONDS\n.* digits +[1-9]", printed, re.MULTILINE)
    assert "left: []" in printed


def test_the_api_with_curl(service, tmp_path):
    printed = follow("docs/http.md", service, tmp_path)
    one, two = (json.JSONDecoder().raw_decode(printed, at.start())[0] for at in re.finditer('{"id"', printed))
    assert (one["status"], len(one["results"][0]["top"])) == ("succeeded", 1)
    assert (two["reference"], {result["label"] for result in two["results"]}) == ("two-rows", {"even", "odd"})
    assert '"token":"clt_' in printed
