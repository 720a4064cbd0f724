"""Live galleries from the client in Node, and on the page."""

import dataclasses

import numpy as np
import pytest
import torch
from msgspec.structs import replace
from playwright.sync_api import expect

from cutlayer.formats.bundle import Bundle
from cutlayer.formats.release import Release
from tests.phone import screen
from tests.phone.strokes import draw
from tests.support.live_galleries import gallery_head, gallery_release, thing, views

SIDE = 16
# One stroke each, so that a slow machine cannot make the page take half of one for a drawing.
ARC, SLASH = "0,0 10,5 0,10", "0,0 10,10"
NAME = "<b>arc</b>"


@pytest.fixture(scope="module")
def service(built, live):
    return live


def test_the_client_in_node_enrols_searches_verifies_lists_and_forgets(node, service, tmp_path):
    service.publish(gallery_release(tmp_path / "old"), "node-things")
    code = """
        const backend = await client().model("node-things");
        await backend.enroll([given.mug, given.cup], {label: ["shared mug", "shared cup"], gallery: "shop"});
        const {token} = await client().createToken({subject: "ann", enroll: true, galleries: ["shop"]});
        const model = await client({key: token}).model("node-things");
        const ids = await model.enroll(given.mugs, {label: "mug & ☕"});
        await model.enroll([given.cup], {label: "cup", gallery: "own"});
        const holds = async (label) => (await model.verify(given.mug, {label})).match;
        const listed = await backend.entries({subject: "ann", label: "mug & ☕"});
        const seen = {
            canEnroll: model.canEnroll,
            own: (await model.predictMany([given.mug, given.other], {gallery: "own"})).map(({label}) => label),
            shared: (await model.predict(given.cup, {gallery: "shop", topK: 100})).top.map(({label}) => label),
            claims: [await holds("mug & ☕"), await holds("cup")],
            listed: listed.map(({id}) => id).join() === ids.join(),
            refused: await model.forget({label: "shared mug", gallery: "shop"}).catch((error) => error.kind),
            unclaimed: await model.verify(given.mug, {}).catch((error) => error.name),
            forgotten: await model.forget({label: "mug & ☕"}),
        };
        return {...seen, after: (await model.predict(given.mug, {gallery: "own"})).label}"""
    samples = {"mugs": views(10), "mug": thing(10), "cup": thing(11), "other": thing(12)}
    assert node(code, **{name: value.tolist() for name, value in samples.items()}) == {
        "canEnroll": True,
        "own": ["mug & ☕", None],
        "shared": ["shared cup"],
        "claims": [True, False],
        "listed": True,
        "refused": "forbidden",
        "unclaimed": "InputError",
        "forgotten": 3,
        "after": None,
    }
    service.publish(gallery_release(tmp_path / "new", seed=1), "node-things")
    assert node('return (await client().model("node-things")).outdatedLabels({subject: "ann"})') == ["cup"]


class Pixels(torch.nn.Module):
    """A drawing's own pixels, blurred and centred, so that like drawings match."""

    def __init__(self, sign):
        super().__init__()
        self.sign = sign

    def forward(self, images):
        blurred = torch.nn.functional.avg_pool2d(images, 2).flatten(1)
        return self.sign * (blurred - blurred.mean(1, keepdim=True))


def symbol_release(folder, sign=1):
    from cutlayer.training import Photos, package

    dim, example = (SIDE // 2) ** 2, list(np.random.default_rng(0).integers(256, size=(4, SIDE, SIDE, 3), dtype="u1"))
    photos = Photos(SIDE, grey=True)
    release = package(
        Pixels(sign), torch.nn.Linear(dim, 2), example=example, input=photos, labels=["a", "b"], out=folder
    )
    bundle = Bundle.read(release.bundle())
    manifest = replace(bundle.manifest, input=replace(bundle.manifest.input, drawing="symbol"))
    head = gallery_head("symbol", ["noise"], np.random.default_rng(0).normal(size=(1, dim)).astype("f4"))
    Release.write(folder, dataclasses.replace(bundle, manifest=manifest).write(), release.index.features, [head])
    return folder


def test_the_page_learns_a_symbol_from_three_drawings_recognises_it_and_forgets_it(page, service, tmp_path):
    service.publish(symbol_release(tmp_path / "old"), "drawn")
    screen.visit(page, service, "drawn", token=service.token(enroll=True))
    draw(page, ARC, 40, 30, 120)
    expect(page.locator(".label")).to_have_text("No match")

    sent = screen.submissions(page)
    page.click("#teach")
    for drawn, (left, height) in enumerate([(20, 140), (150, 90), (80, 60)]):
        expect(page.locator("#lesson")).to_contain_text(f"{drawn} of 3")
        draw(page, ARC, left, 20, height)
    page.fill("#name", NAME)
    assert not sent
    page.click("#naming button")
    expect(page.locator("#taught span")).to_have_text(NAME)
    (enrolment,) = (request.post_data_json for request in sent)
    assert (enrolment["label"], np.shape(enrolment["features"])) == (NAME, (3, (SIDE // 2) ** 2))

    page.reload()
    expect(page.locator("#taught span")).to_have_text(NAME)
    draw(page, SLASH, 100, 40, 100)
    expect(page.locator(".label")).to_have_text("No match")
    draw(page, ARC, 100, 40, 100)
    expect(page.locator(".label")).to_have_text(NAME)
    for part in ("#pad", ".label", "#teach"):
        expect(page.locator(part)).to_be_in_viewport(ratio=1)

    service.publish(symbol_release(tmp_path / "new", sign=-1), "drawn")
    draw(page, ARC, 100, 40, 100)
    expect(page.locator("#taught")).to_contain_text("Teach this again")
    expect(page.locator(".label")).to_have_text("No match")
    page.click("#taught button")
    expect(page.locator("#lesson")).to_have_text("It knows nothing of yours yet.")


def test_the_page_offers_no_teaching_to_a_token_that_may_not_enrol(page, service, tmp_path):
    service.publish(gallery_release(tmp_path), "untaught")
    screen.visit(page, service, "untaught")
    expect(page.locator("#form")).to_be_visible()
    expect(page.locator("#things")).to_be_hidden()
