"""The client in Node, against the real service."""

import itertools
import sys

import numpy as np
import pytest
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers

from tests.phone import devices

SAMPLE = list(range(12))


def test_a_sentencepiece_tokenizer_gives_the_ids_that_training_had(built, tmp_path):
    # None of these is what NFKC gives, and the last is a letter with its mark.
    replacements = {"\uffa1": "a", "\ufb01": "b b", "\u200d": "", "q\u0301": "c"}
    tokenizer = Tokenizer(models.Unigram([(piece, -1.0) for piece in "?▁abcq"], 0))
    tokenizer.normalizer = normalizers.Sequence([normalizers.Precompiled(character_map(replacements))])
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()])
    texts = ["a" + "".join(parts) + "b" for parts in itertools.product([*replacements, *"q\x85\ufeff"], repeat=2)]
    code = """
        const {tokenizer} = await import("./dist/inputs/text.js");
        const ids = tokenizer({max_tokens: 99}, Buffer.from(given.definition));
        return given.texts.map((text) => Array.from(ids(text).data, Number))"""
    got = devices.node(code, tmp_path, definition=tokenizer.to_str(), texts=texts)
    assert got == [tokenizer.encode(text).ids for text in texts]


def character_map(replacements):
    """SentencePiece's double-array trie, with a block of 256 units for each node's children."""
    units, blocks, targets = np.zeros(256 * 32, "<u4"), {b"": 256}, b""
    units[0] = 256 << 10
    for source, target in replacements.items():
        key = source.encode()
        for end, byte in enumerate(key):
            node, children = blocks[key[:end]] ^ byte, blocks.setdefault(key[: end + 1], 256 * (len(blocks) + 1))
            units[node] = (node ^ children) << 10 | (end == len(key) - 1) << 8 | byte
        units[blocks[key]] = 1 << 31 | len(targets)
        targets += target.encode() + b"\0"
    return units.nbytes.to_bytes(4, "little") + units.tobytes() + targets


def test_a_job_can_time_out_be_canceled_and_be_erased(node, service, float_release):
    service.publish(float_release, "unserved", pool="nobody")
    code = """
        const job = await (await client().model("unserved")).submit([given.sample]);
        const fault = (work) => work.then(() => "none", (error) => error.kind ?? error.name);
        const seen = [await fault(job.wait({timeoutMs: 100})), (await job.cancel()).status, await fault(job.wait())];
        await job.erase();
        return [...seen, await fault(job.refresh()), JSON.stringify(job).includes(given.key)]"""
    seen = node(code, sample=SAMPLE)
    assert seen == ["WaitTimeout", "canceled", "JobError", "not-found", False]


def test_jobs_are_listed_in_pages_and_a_subject_is_erased(node, service, float_release):
    service.publish(float_release, "listed", pool="nobody")
    subject = "Zoë & co/1+1?"
    model = service.client(key=service.token(subject=subject)).model("listed")
    ids = [model.submit([SAMPLE]).id for _ in range(3)]
    code = """
        const list = async (filter) => {
            const found = [];
            for await (const job of client().jobs(filter)) found.push(job.id);
            return found.sort();
        };
        const before = await list({subject: given.subject, status: "queued", pageSize: 2});
        await client().eraseSubject(given.subject);
        return [before, await list({model: "listed"})]"""
    assert node(code, subject=subject) == [sorted(ids), []]


def test_feedback_is_graded_against_the_jobs_results(node, service, float_release):
    service.publish(float_release, "graded")
    code = """
        const job = await (await client().model("graded")).submit([given.sample, given.sample, given.sample]);
        const [{label}] = await job.wait();
        return await job.feedback([label, "none of them", null])"""
    assert node(code, sample=SAMPLE) == {"head": "default", "answers": 2, "right": 1}


def test_a_retired_extractor_is_replaced_under_running_predictions(
    node, service, float_release, other_release, tmp_path
):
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
    assert [newer.extractor in path.name for path in tmp_path.rglob("*.bundle")] == [True]


@pytest.mark.skipif(sys.version_info >= (3, 13), reason="onnxruntime 1.17 has no build for this Python")
def test_bundles_pass_their_self_test_on_onnxruntime_1_17(trained, packaged_release):
    releases = [packaged_release, *(release.folder for release in trained.values())]
    assert devices.self_test_on_old_runtime(releases).startswith("1.17.")
