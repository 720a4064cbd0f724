"""The client and the page in Firefox and WebKit, beside Chromium. Only `pytest tests/phone/engines.py` runs these."""

import json
from base64 import b64decode

import numpy as np
import pytest
from PIL import Image

from cutlayer.formats.release import Release
from tests.phone import kinds, webdriver
from tests.phone.devices import CLIP, LABELS, PIXELS, local
from tests.support.service import ROOT, until

CUT = ("digits", "sound")
MODELS = [*kinds.NAMES, *(f"cut-{name}" for name in CUT)]
IMAGES = json.loads((ROOT / "tests/vectors/images.json").read_bytes())
SOUNDS = json.loads((ROOT / "tests/vectors/sounds.json").read_bytes())


@pytest.fixture(scope="module", params=["firefox", "webkit"])
def engine(request, built):
    with getattr(webdriver, request.param)() as browser:
        yield browser


@pytest.fixture
def app(engine, site):
    engine.goto(local(site))
    # On a busy machine, WebKit's driver can return before the page's module has run.
    until(lambda: engine.evaluate("() => 'cutlayer' in window"))
    return engine


def visit(browser, service, model):
    browser.goto("about:blank")
    browser.goto(f"{service.url}/#token={service.token()}&publisher={service.publisher}&model={model}")
    browser.find("#flow:not([hidden])")


def upload(browser, sample, path):
    Image.fromarray(sample).resize((800, 800), Image.Resampling.NEAREST).save(path)
    browser.type("#photo", str(path))


@pytest.mark.parametrize("case", IMAGES, ids=lambda case: case["name"])
def test_the_vectors_for_images(app, case):
    got = app.evaluate(PIXELS, case)
    assert (got.get("error"), got.get("shape")) == (case.get("error"), case.get("shape"))
    if "pixels" in case:
        np.testing.assert_allclose(got["data"], list(b64decode(case["pixels"])), atol=case["tolerance"])


@pytest.mark.parametrize("case", SOUNDS, ids=lambda case: case["name"])
def test_the_vectors_for_sound(app, case):
    got = app.evaluate(CLIP, case)
    assert got.get("error") == case.get("error")
    if "clip" in case:
        np.testing.assert_allclose(got["data"], np.frombuffer(b64decode(case["clip"]), "<f4"), atol=case["tolerance"])


@pytest.fixture(scope="module")
def models(service, trained, tmp_path_factory):
    """Each kind of input and two cut models, all served."""
    cuts = {f"cut-{name}": kinds.cut_model(tmp_path_factory, name, trained[name]) for name in CUT}
    for name, model in cuts.items():
        service.publish(model.folder, name, accept_leak=True)
        assert Release.open(model.folder).index.features.packed
    return trained | cuts


def check_agreement(app, name, samples, service, access):
    """A value on the border between two codes may round either way, so a few answers may differ."""
    expected = [result.label for result in service.client().model(name).predict_many(samples)]
    assert len(set(expected)) == 2
    got = app.evaluate(LABELS, {"name": name, **kinds.for_browser(samples), **access})
    same = sum(a == b for a, b in zip(got, expected, strict=True))
    print(f"{name}: {same} of {len(samples)} labels are Python's")
    assert same >= 0.995 * len(samples)


@pytest.mark.parametrize("name", MODELS)
def test_the_browser_and_python_agree(app, service, access, models, name):
    check_agreement(app, name, models[name].samples[:300], service, access | {"url": local(access["url"])})


@pytest.mark.parametrize("name", MODELS)
def test_chromium_and_python_agree(page, site, service, access, models, name):
    page.goto(site)
    check_agreement(page, name, models[name].samples[:300], service, access)


def test_the_page_takes_a_drawing_a_photo_and_a_row(engine, service, trained, tmp_path):
    visit(engine, service, "digits")
    engine.drag("#pad", [(-30, -50), (30, -50), (10, 0), (-10, 50)])
    assert engine.text(".label") == "odd"
    engine.click("#clear")
    upload(engine, trained["digits"].samples[0], tmp_path / "zero.jpg")
    assert engine.text(".label") == "even"

    visit(engine, service, "table")
    engine.type("#fields input", "7,5")
    engine.call("/refresh")
    engine.click("#form:not([hidden]) button")
    assert engine.text(".label") == "=1+1"


def test_the_page_takes_a_sound_file(engine, service, trained, tmp_path):
    visit(engine, service, "sound")
    (tmp_path / "sound.mp3").write_bytes(trained["sound"].samples[1])
    engine.type("#sound-file", str(tmp_path / "sound.mp3"))
    assert engine.text("#error:not([hidden]), .label") == trained["sound"].labels[1]


def test_firefox_records_and_its_made_up_microphone_is_heard_to_be_a_steady_tone(service):
    with webdriver.firefox(
        {"media.navigator.streams.fake": True, "media.navigator.permission.disabled": True}
    ) as browser:
        visit(browser, service, "sound")
        browser.click("#record")
        assert "only steady noise" in browser.text("#error:not([hidden]), .label")


def test_firefox_that_resists_fingerprinting_is_told_so(service, trained, tmp_path):
    with webdriver.firefox({"privacy.resistFingerprinting": True}) as browser:
        visit(browser, service, "digits")
        upload(browser, trained["digits"].samples[0], tmp_path / "zero.jpg")
        assert "scrambles photos" in browser.text("#error:not([hidden]), .label")
