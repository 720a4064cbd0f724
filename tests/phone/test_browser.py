"""The client in Chromium, in an app's own page on another origin."""

import io
import json
from base64 import b64decode, b64encode

import numpy as np
import pillow_heif
import pytest
from PIL import Image

from cutlayer.device.inputs import image
from cutlayer.formats.inputs import ImageInput
from tests.phone.devices import CLIP, LABELS, PIXELS, saved
from tests.phone.kinds import for_browser
from tests.support.service import ROOT, until


def heic(picture):
    pillow_heif.from_pillow(picture).save(buffer := io.BytesIO())
    return b64encode(buffer.getvalue()).decode()


@pytest.fixture
def app(page, site):
    page.goto(site)
    assert page.evaluate("[crypto.subtle, window.caches]") == [None, None]
    return page


def test_the_vectors_for_images(app):
    for case in json.loads((ROOT / "tests/vectors/images.json").read_bytes()):
        got = app.evaluate(PIXELS, case)
        assert (got.get("error"), got.get("shape")) == (case.get("error"), case.get("shape")), case["name"]
        if "pixels" in case:
            expected = list(b64decode(case["pixels"]))
            np.testing.assert_allclose(got["data"], expected, atol=case["tolerance"], err_msg=case["name"])


def test_the_vectors_for_sound(app):
    for case in json.loads((ROOT / "tests/vectors/sounds.json").read_bytes()):
        got = app.evaluate(CLIP, case)
        assert got.get("error") == case.get("error"), case["name"]
        if "clip" in case:
            expected = np.frombuffer(b64decode(case["clip"]), "<f4")
            np.testing.assert_allclose(got["data"], expected, atol=case["tolerance"], err_msg=case["name"])


def test_48_megapixels_give_the_pixels_that_python_gets(app):
    scene = Image.fromarray(np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint8))
    (exif := Image.Exif())[0x0112] = 6
    file = saved(scene.resize((8000, 6000), Image.Resampling.BILINEAR), "JPEG", exif=exif)
    got = app.evaluate(PIXELS, {"input": {"height": 25, "width": 25}, "file": file})
    expected = image.pixels(ImageInput(25, 25), b64decode(file))
    assert got["shape"] == list(expected.shape) == [67, 50, 3]
    assert np.abs(expected.ravel() - np.array(got["data"])).max() <= 2


def test_a_photo_that_the_browser_cannot_decode_is_named(app):
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8))
    whole = saved(noise, "JPEG")
    for file in (heic(noise), whole[:2000]):
        got = app.evaluate(PIXELS, {"input": {"height": 8, "width": 8}, "file": file})
        assert "damaged, or this browser does not know its format" in got["message"]


def test_the_browser_and_python_agree_on_every_kind_of_input(app, service, access, trained):
    for name, release in trained.items():
        samples = release.samples[:100]
        expected = [result.label for result in service.client().model(name).predict_many(samples)]
        assert len(set(expected)) == 2
        assert app.evaluate(LABELS, {"name": name, **for_browser(samples), **access}) == expected, name


def test_a_reopened_page_extracts_offline(app, service, access, trained):
    extract = """async ({samples, ...options}) => {
        const model = await new cutlayer.Client({...options, runtime}).model("table");
        return (await model.extract(samples)).map((row) => [...row]);
    }"""
    samples = trained["table"].samples[:20]
    given = {**access, "samples": samples}
    expected = service.client().model("table").extract(samples).tolist()
    assert app.evaluate(extract, given) == expected
    app.route("**/v1/**", lambda route: route.abort())
    app.reload()
    assert app.evaluate(extract, {**given, "timeoutMs": 200}) == expected


def test_an_origin_that_is_not_listed_gets_no_answer(page, access, site):
    page.goto(site.replace("phone.test", "127.0.0.1"))
    ask = "(options) => new cutlayer.Client(options).models().catch(({message}) => message)"
    options = {**access, "timeoutMs": 300}
    assert until(lambda: f"CUTLAYER_CORS_ORIGINS lists {page.url[:-1]}" in page.evaluate(ask, options))
