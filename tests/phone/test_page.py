"""The built-in page, in Chromium at a phone's size, on plain HTTP."""

import io
import re

import numpy as np
import pytest
from PIL import Image, ImageDraw
from playwright.sync_api import expect

from tests.phone.devices import outside
from tests.phone.kinds import MARKUP
from tests.phone.strokes import DIGITS, draw, strokes
from tests.support.network import Proxy

expect.set_options(timeout=60_000)


def visit(page, service, model, url=None, **link):
    link = {"token": service.token(), "publisher": service.publisher, "model": model, **link}
    page.goto(f"{outside(url or service.url)}/#" + "&".join(f"{name}={value}" for name, value in link.items()))


def upload(page, picture, **options):
    picture.save(buffer := io.BytesIO(), "JPEG", **options)
    page.set_input_files("#photo", {"name": "photo.jpg", "mimeType": "image/jpeg", "buffer": buffer.getvalue()})


def answer(page):
    expect(page.locator("#label")).not_to_be_empty()
    label = page.inner_text("#label")
    if page.is_visible("#clear"):
        page.click("#clear")
    return label


def first(digit):
    return next(text for value, text in DIGITS if value == digit)


def test_drawings_and_photos_get_their_results_and_only_features_leave(page, service, trained):
    sent, urls = [], []
    page.on("request", lambda request: urls.append(request.url))
    with Proxy(service.port, lambda data, upward: (upward and sent.append(data)) or data) as proxy:
        visit(page, service, "digits", proxy.url)
        expect(page.locator("#verdict")).to_have_text("Privacy audit: unmeasured.")
        for digit in (0, 1, 6, 8):
            # Small, and in a corner. Each is one stroke, since a busy machine might pause between two.
            draw(page, first(digit), left=20, top=15, height=90)
            assert answer(page) == ("odd" if digit % 2 else "even"), digit

        (exif := Image.Exif())[0x0112] = 6
        for x, label in zip(trained["digits"].samples[2:4], trained["digits"].labels[2:4], strict=True):
            upload(page, Image.fromarray(x).resize((1600, 1600), Image.Resampling.NEAREST).rotate(90), exif=exif)
            assert answer(page) == label

        for digit in (5, 6):
            paper = Image.new("RGB", (1200, 900), (205, 200, 190))
            for stroke in strokes(first(digit)):
                ImageDraw.Draw(paper).line((stroke * 400 + (600, 200)).ravel().tolist(), (30, 30, 70), 14, "curve")
            upload(page, paper)
            assert answer(page) == ("odd" if digit % 2 else "even"), digit

    assert all(url.startswith(outside(proxy.url)) for url in urls)
    allowed = rb"GET /(page/[\w.-]+|v1/models(/digits)?|v1/bundles/\w{64}|v1/jobs/\w{32})? |POST /v1/models/digits/jobs"
    requests = [request.split(b"\r\n\r\n", 1) for request in re.split(rb"(?=(?:GET|POST) /)", b"".join(sent))[1:]]
    for head, _ in requests:
        assert re.match(allowed + rb"\?extractor=\w{64}&top_k=3 ", head)
        assert len(head) < 1000
    bodies = [body for _, body in requests if body]
    assert (len(bodies), set(bodies)) == (8, {b"\0", b"\1"})


def test_a_tampered_bundle_is_refused_and_not_kept(page, service):
    tampering = True

    def tamper(data, upward):
        return data.replace(b'"tolerance":0', b'"tolerance":9') if tampering else data

    with Proxy(service.port, tamper) as proxy:
        visit(page, service, "table", proxy.url)
        expect(page.locator("#error")).to_contain_text("not the one that the publisher signed")
        assert not page.is_visible("#flow")
        tampering = False
        page.reload()
        expect(page.locator("#flow")).to_be_visible()


def test_labels_and_column_names_stay_text(page, service, trained):
    visit(page, service, "text")
    for text, label in (("good good good 東京", MARKUP), ("bad bad bad Café", "=1+1")):
        page.fill("textarea", text)
        page.click("text=Predict")
        assert answer(page) == label
    expect(page.locator("#top")).to_contain_text(MARKUP)
    assert page.locator("main img").count() == 0

    page.select_option("#model", "table")
    page.fill("#fields input", "0")
    page.select_option("#fields select", MARKUP)
    page.click("text=Predict")
    assert answer(page) == MARKUP
    assert page.locator("main img").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") == page.viewport_size["width"]

    page.select_option("#model", "sensor")
    page.fill("textarea", "1 2 3")
    page.click("text=Predict")
    expect(page.locator("#error")).to_contain_text("takes windows of 32")
    page.fill("textarea", "\n".join(", ".join(map(str, step)) for step in np.round(trained["sensor"].samples[0], 3)))
    page.click("text=Predict")
    assert answer(page) == trained["sensor"].labels[0]


@pytest.mark.parametrize(
    ("link", "message"),
    [
        ({"publisher": "clp_" + "A" * 43}, "not signed by a pinned publisher"),
        ({"token": "clt_nonsense"}, "unknown, or has been revoked"),
        ({"token": "clk_a_server_key"}, "takes a device token"),
    ],
)
def test_a_bad_link_is_named(page, service, link, message):
    visit(page, service, "digits", **link)
    expect(page.locator("#error")).to_contain_text(message)


def test_without_a_link_the_page_asks_for_one(page, service):
    page.goto(outside(service.url))
    page.fill("[name=token]", service.token(models=["table"]))
    page.fill("[name=publisher]", service.publisher)
    page.click("#connect button")
    expect(page.locator("#fields")).to_contain_text("size")
