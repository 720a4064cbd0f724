"""The clients of the last release, taken from git's history, against today's service and today's releases."""

import json
import sys
from shutil import which

import pytest
import safetensors.torch

from cutlayer.formats.outputs import NumbersOutput, TagsOutput
from cutlayer.formats.release import HeadSpec, Release, digest
from cutlayer.heads.modules import Mlp
from tests.phone.devices import JS, QUICK_START, run
from tests.support.service import ROOT

RELEASED = "3f14c72"

PYTHON = """
import json, sys
import cutlayer
given = json.load(sys.stdin)
assert cutlayer.__file__.startswith(given["source"])
client = cutlayer.Client(given["url"], given["key"], publisher=given["publisher"], cache=given["cache"])
token = client.create_token("phone").token
model = cutlayer.Client(given["url"], token, publisher=given["publisher"], cache=given["cache"]).model("coded")
job = client.model("coded").submit(given["samples"]).wait()
labels = [[result.label for result in results] for results in (model.predict_many(given["samples"]), job.results)]
job.erase()
print(json.dumps(labels))
"""
PYTHON_WITH_OTHER_OUTPUTS = """
import json, sys
import cutlayer
given = json.load(sys.stdin)
assert cutlayer.__file__.startswith(given["source"])
model = cutlayer.Client(given["url"], given["key"], publisher=given["publisher"], cache=given["cache"]).model("mixed")
seen = [len(model.predict(range(12), head=head, top_k=2).top) for head in ("default", "tags")]
try:
    seen.append(model.predict(range(12), head="numbers", timeout=2).label)
except cutlayer.CutlayerError as error:
    seen.append(type(error).__name__)
print(json.dumps(seen))
"""
TYPESCRIPT = """
import { readFileSync } from "node:fs";
import * as runtime from "onnxruntime-web";
import { Client } from "./src/index.ts";
runtime.env.wasm.numThreads = 1;
const { url, key, publisher, samples } = JSON.parse(readFileSync(0, "utf8"));
const model = await new Client({ url, key, publisher, runtime }).model("coded");
const answers = [await model.predictMany(samples), await (await model.submit(samples)).wait()];
console.log(JSON.stringify(answers.map((results) => results.map((result) => result.label))));
"""


@pytest.fixture(scope="module")
def released_source(tmp_path_factory):
    if not (ROOT / ".git").exists():
        pytest.skip("This is not a git checkout")
    folder = tmp_path_factory.mktemp("released")
    run("git", "archive", "--output", folder / "source.tar", RELEASED, "cutlayer", "js", cwd=ROOT)
    run("tar", "-xf", "source.tar", cwd=folder)
    return folder


@pytest.fixture
def given(live, coded_release, tmp_path):
    samples = coded_release[1][:20].tolist()
    return {"url": live.url, "key": live.key, "publisher": live.publisher, "cache": str(tmp_path), "samples": samples}


def test_the_released_python_client_gets_right_answers(released_source, given, coded_release):
    sent = json.dumps(given | {"source": str(released_source)})
    printed = run(sys.executable, "-c", PYTHON, cwd=released_source, input=sent)
    assert json.loads(printed) == [coded_release[2][:20].tolist()] * 2


def test_the_released_client_reads_labels_beside_other_outputs_and_never_misreads_numbers(
    released_source, given, live, float_release, tmp_path
):
    source = Release.open(float_release)
    first, features = source.index.heads[0], source.index.features
    weights = safetensors.torch.save(Mlp(features, [], 2).state_dict())
    heads = [
        (first, source.weights(first)),
        (HeadSpec("tags", "mlp", ["a", "b"], digest(weights), {"hidden": []}, output=TagsOutput()), weights),
        (HeadSpec("numbers", "mlp", [], digest(weights), {"hidden": []}, output=NumbersOutput((2,))), weights),
    ]
    live.publish(Release.write(tmp_path / "mixed", source.bundle(), features, heads).folder, "mixed")
    sent = json.dumps(given | {"source": str(released_source)})
    printed = run(sys.executable, "-c", PYTHON_WITH_OTHER_OUTPUTS, cwd=released_source, input=sent)
    assert json.loads(printed) == [2, 2, "ServiceError"]


def test_the_released_typescript_client_gets_right_answers(released_source, given, coded_release):
    if not (JS / "node_modules").is_dir():
        pytest.skip("The TypeScript client's packages are not installed")
    folder = released_source / "js"
    (folder / "node_modules").symlink_to(JS / "node_modules")
    command = [which("node"), *QUICK_START, "--import", "tsx", "--input-type=module", "-e", TYPESCRIPT]
    printed = run(*command, cwd=folder, input=json.dumps(given), env={"XDG_CACHE_HOME": given["cache"]})
    assert json.loads(printed) == [coded_release[2][:20].tolist()] * 2
