"""The client in Node, against the real service."""

import json
import sys

import pytest

from tests.phone import devices
from tests.support.service import until

SAMPLE = list(range(12))
APP = """
import { Client, type Result } from "cutlayer";
import * as runtime from "onnxruntime-web";
const model = await new Client({ url: "", key: "", publisher: "", runtime }).model("m");
export const result: Result = await model.predict("text");
// @ts-expect-error: the types are real, and not `any`
await model.predict("text", { topK: "many" });
"""


def test_the_packed_client_works_in_an_empty_project(node, trained, tmp_path):
    (packed,) = json.loads(devices.run("npm", "pack", "--json", "--pack-destination", tmp_path))
    (tmp_path / "package.json").write_text('{"type": "module"}')
    runtime = devices.JS / "node_modules" / "onnxruntime-web"
    devices.run(
        "npm", "install", "--prefer-offline", "--no-audit", "--ignore-scripts", packed["filename"], cwd=tmp_path
    )
    (tmp_path / "node_modules" / runtime.name).symlink_to(runtime)
    code = 'return (await (await client().model("text")).predict(given.text)).label'
    assert node(code, cwd=tmp_path, text=trained["text"].samples[0]) == trained["text"].labels[0]
    (tmp_path / "app.ts").write_text(APP)
    tsc = devices.JS / "node_modules" / ".bin" / "tsc"
    devices.run(tsc, "--strict", "--noEmit", "--module", "nodenext", "app.ts", cwd=tmp_path)


def test_a_webhook_from_the_service_is_verified(node, service, receiver):
    code = """
        const {token} = await client().createToken({webhookUrl: given.hook, reference: "café ☕", ttlSeconds: 600});
        return (await (await client({key: token}).model("m")).submit([given.sample])).id"""
    job = node(code, hook=receiver.url, sample=SAMPLE)
    (hook,) = until(lambda: receiver.received)
    code = "return cutlayer.verifyWebhook(Buffer.from(given.body), given.headers, given.secret).data"
    data = node(code, body=list(hook.body), headers=hook.headers, secret=service.webhook_secret)
    assert (data["id"], data["reference"]) == (job, "café ☕")


def test_a_job_can_time_out_be_canceled_and_be_erased(node, make_service):
    idle = make_service()
    idle.start("web")
    code = """
        const job = await (await client().model("m")).submit([given.sample]);
        const fault = (work) => work.then(() => "none", (error) => error.kind ?? error.name);
        const seen = [await fault(job.wait({timeoutMs: 100})), (await job.cancel()).status, await fault(job.wait())];
        await job.erase();
        return [...seen, await fault(job.refresh()), JSON.stringify(job).includes(given.key)]"""
    seen = node(code, url=idle.url, key=idle.key, publisher=idle.publisher, sample=SAMPLE)
    assert seen == ["WaitTimeout", "canceled", "JobError", "not-found", False]


def test_a_retired_extractor_is_replaced_under_running_predictions(node, service, float_release, other_release):
    service.publish(float_release, "changing")
    node('return (await client().model("changing")).name')
    newer = service.publish(other_release, "changing")
    with service.rollout() as rollout:
        rollout.retire("changing", 1)
    code = """
        const online = fetch;
        globalThis.fetch = () => Promise.reject(new TypeError("offline"));
        const model = await client().model("changing");
        globalThis.fetch = online;
        const jobs = await Promise.all([1, 2, 3].map(() => model.submit([given.sample])));
        return jobs.map((job) => job.document.extractor)"""
    assert node(code, sample=SAMPLE) == [newer.extractor] * 3


@pytest.mark.skipif(sys.version_info >= (3, 13), reason="onnxruntime 1.17 has no build for this Python")
def test_bundles_pass_their_self_test_on_onnxruntime_1_17(trained, packaged_release):
    releases = [packaged_release, *(release.folder for release in trained.values())]
    assert devices.self_test_on_old_runtime(releases).startswith("1.17.")
