"""A class, tags and numbers from one packaged extractor with packed codes, through the real service to every client."""

import json
import re

import msgspec
import numpy as np
import pytest
import torch
from playwright.sync_api import expect
from torch import nn

from cutlayer import verify_webhook
from cutlayer.errors import InputError, ServiceError
from cutlayer.training import Head, package
from tests.cli.test_predict import predict as run_predict
from tests.phone import devices
from tests.phone.screen import predict, submissions, visit
from tests.support.service import until

TAGS = ["wet", "<b>warm</b>", "windy"]
# One has a comma, and one a name that some JavaScript libraries drop.
HEADS = ["sky", "tags, all", "prototype", "map"]
SAMPLES = np.random.default_rng(1).normal(size=(300, 4)).round(2)


class Map(nn.Module):
    """So many numbers that a job of 256 rows would be refused."""

    def forward(self, features):
        return features[:, :, None] * torch.linspace(-1, 1, 100)


@pytest.fixture(scope="module")
def truth(live, tmp_path_factory):
    """Publishes "weather", and gives what each of its torch heads returns for `SAMPLES`."""
    torch.manual_seed(0)
    extractor, folder = nn.Linear(4, 9), tmp_path_factory.mktemp("weather")
    heads = [
        Head(nn.Linear(9, 2), labels=["clear", "cloudy"]),
        Head(nn.Linear(9, 3), labels=TAGS, output="tags"),
        Head(nn.Linear(9, 2), labels=["degrees", "knots"], output="numbers"),
        Head(Map(), output="numbers"),
    ]
    package(extractor, dict(zip(HEADS, heads, strict=True)), example=torch.randn(512, 4) * 1.3, levels=128, out=folder)
    live.weather = live.publish(folder, "weather")
    with torch.no_grad():
        features = extractor(torch.tensor(SAMPLES).float())
        return [head.module(features) for head in heads]


@pytest.fixture(scope="module")
def model(live, truth):
    return live.client().model("weather")


def check(results, truth):
    """Results of all four heads, as plain JSON, against torch. Rounding to 128 levels moves them a little."""
    sky, tags, numbers, maps = ([result["heads"][name] for result in results] for name in HEADS)
    count = len(results)
    np.testing.assert_allclose([each["score"] for each in sky], truth[0][:count].softmax(1).amax(1), atol=0.02)
    np.testing.assert_allclose([each["values"] for each in numbers], truth[2][:count], atol=0.06)
    np.testing.assert_allclose([each["values"] for each in maps], truth[3][:count], atol=0.06)
    for result, chances in zip(tags, truth[1].sigmoid().tolist(), strict=False):
        found = {tag["label"] for tag in result["tags"]}
        assert all((tag in found) == (p > 0.5) for tag, p in zip(TAGS, chances, strict=True) if abs(p - 0.5) > 0.02)


def test_python_asks_all_heads_at_once_in_jobs_that_fit(model, truth):
    assert model.heads == HEADS
    results = list(model.predict_many(SAMPLES, heads=model.heads))
    assert len(results) == len(SAMPLES)
    check(msgspec.to_builtins(results), truth)
    for name in HEADS:
        assert (
            model.predict(SAMPLES[0], head=name, top_k=2) == model.predict(SAMPLES[0], heads=HEADS, top_k=2).heads[name]
        )


def test_typescript_sends_pythons_bytes_and_gets_the_same_results(built, live, model, truth, tmp_path):
    code = """
        const model = await client().model("weather");
        const bodies = [];
        const onSend = ({body}) => bodies.push(Buffer.from(body).toString("hex"));
        const one = await model.predict(given.samples[0], {head: "prototype", onSend});
        const all = await model.predictMany(given.samples, {heads: model.heads});
        return {bodies, one, all, names: model.outputs.prototype.names}"""
    given = {"url": live.url, "key": live.key, "publisher": live.publisher, "samples": SAMPLES.tolist()}
    got = devices.node(code, tmp_path, **given)
    assert got["bodies"] == [model.extractor.features.encode(model.extract(SAMPLES[:1])).hex()]
    assert got["one"]["values"] == model.predict(SAMPLES[0], head="prototype").values
    assert (len(got["all"]), got["names"]) == (len(SAMPLES), ["degrees", "knots"])
    check(got["all"], truth)


def test_a_json_job_and_its_webhook_carry_every_heads_result(live, model, truth, receiver):
    rows = model.extract(SAMPLES[:3]).tolist()
    job = live.submit(live.weather, rows, "weather", wait=25, heads=HEADS, webhook_url=receiver.url).json()
    job = live.ended(job["id"])
    check(job["results"], truth)
    assert (job["head"], job["heads"]) == (HEADS[0], live.weather.head_ids)
    assert job["results"][0]["heads"]["prototype"].keys() == {"values"}
    delivered = until(lambda: receiver.received)[0]
    assert verify_webhook(delivered.body, delivered.headers, live.webhook_secret)["data"] == job


def test_jobs_with_different_heads_each_get_their_own(model):
    asked = [HEADS[:2], HEADS[2:0:-1], HEADS[:1]] * 5
    jobs = [model.submit(SAMPLES[row : row + 1], heads=heads) for row, heads in enumerate(asked)]
    whole = model.submit(SAMPLES[: len(asked)], heads=HEADS[:3]).wait(60).results
    for job, heads, expected in zip(jobs, asked, whole, strict=True):
        (result,) = job.wait(60).results
        assert list(result.heads) == heads
        for name in heads:
            assert result.heads[name].score == pytest.approx(expected.heads[name].score, abs=1e-5)
            assert result.heads[name].values == pytest.approx(expected.heads[name].values, abs=1e-5)


@pytest.mark.parametrize(
    ("options", "rows", "error", "message"),
    [
        ({"heads": ["sky", "moon"]}, 1, ServiceError, 'no head "moon"'),
        ({"heads": ["sky,map"]}, 1, ServiceError, "heads=a&heads=b"),
        ({"heads": ["sky"], "head": "sky"}, 1, ServiceError, "not both"),
        ({"head": "map"}, 200, ServiceError, "each of these 200 rows needs 300"),
        ({"heads": "sky"}, 1, InputError, "a list"),
        ({"heads": []}, 1, InputError, "a list"),
    ],
)
def test_a_job_that_cannot_be_answered_is_refused_with_its_cause(model, options, rows, error, message):
    with pytest.raises(error, match=message):
        model.submit(SAMPLES[:rows], **options)


def test_the_command_prints_tags_and_numbers(live, model, tmp_path):
    np.save(path := tmp_path / "x.npy", SAMPLES[:20])
    options = ["--head", HEADS[1], "--head", HEADS[2]]
    lines = [line.split("\t")[2:] for line in run_predict(live, "weather", path, *options).stdout.splitlines()]
    results = list(model.predict_many(SAMPLES[:20], heads=HEADS[1:3]))
    tags, numbers = ([result.heads[name] for result in results] for name in HEADS[1:3])
    assert [cells[::2] for cells in lines[::2]] == [[tag.label for tag in each.tags] or ["(no tags)"] for each in tags]
    np.testing.assert_allclose(np.array(lines[1::2], float), [each.values for each in numbers], atol=1e-5)
    documents = json.loads(run_predict(live, "weather", path, "--head", HEADS[2], "--json").stdout)
    assert documents[0].keys() == {"file", "row", "head", "values"}


def test_the_page_shows_every_kind_from_one_job(page, live, model):
    results = enumerate(model.predict_many(SAMPLES, heads=HEADS[:3]))
    row, expected = next((row, each.heads) for row, each in results if len(each.heads[HEADS[1]].tags) == 2)
    sent = submissions(page)
    visit(page, live, "weather")
    page.fill("textarea", " ".join(map(str, SAMPLES[row])))
    predict(page)
    expect(page.locator(".answer h3")).to_have_text(HEADS)
    tags = ", ".join(tag.label for tag in expected[HEADS[1]].tags)
    expect(page.locator(".label")).to_have_text([expected["sky"].label, tags])
    names_and_values = page.locator("ol.values span").all_text_contents()
    assert names_and_values[::2] == ["degrees", "knots"]
    assert list(map(float, names_and_values[1::2])) == pytest.approx(expected["prototype"].values, rel=1e-3)
    expect(page.locator(".answer").last).to_contain_text("The first 12 of 900 numbers.")
    expect(page.locator("#sent")).to_have_text(re.compile("^8 bytes"))
    assert [len(request.post_data_buffer) for request in sent] == [8]


def test_the_devices_own_scores_apply_within_several_heads(built, live, coded_release, tmp_path):
    model, samples = live.client().model("coded"), coded_release[1][:8] / 4
    alone = [result.score for result in model.predict_many(samples)]
    served = live.ended(live.submit(live.coded, model.extract(samples).tolist(), "coded").json()["id"])["results"]
    assert alone != [result["score"] for result in served]
    assert [result.heads["colour"].score for result in model.predict_many(samples, heads=["colour"])] == alone
    code = """
        const results = await (await client().model("coded")).predictMany(given.samples, {heads: ["colour"]});
        return results.map(({heads}) => heads.colour.score)"""
    given = {"url": live.url, "key": live.key, "publisher": live.publisher, "samples": samples.tolist()}
    assert devices.node(code, tmp_path, **given) == pytest.approx(alone, abs=1e-4)
