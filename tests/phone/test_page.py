"""The built-in page, in Chromium at a phone's size, on plain HTTP."""

import re

import msgspec
import numpy as np
from PIL import Image, ImageDraw
from playwright.sync_api import expect

from cutlayer.formats.inputs import ImageInput
from cutlayer.formats.release import Release
from tests.phone.devices import outside
from tests.phone.kinds import MARKUP, variant
from tests.phone.screen import answer, field, pad_picture, predict, submissions, upload, visit
from tests.phone.strokes import DIGITS, draw, strokes
from tests.support.live_galleries import gallery_head
from tests.support.network import Proxy
from tests.support.releases import Direct

# In one stroke, which runs up the right side and down again.
OPEN_FOUR = "0,0 0,2.5 0.2,4.6 3,5 5.6,4.6 6,2.5 6,0.3 6,2.5 6,6 6,10"


def first(digit):
    return next(text for value, text in DIGITS if value == digit)


def test_drawings_and_photos_get_their_results_and_only_features_leave(page, service, trained):
    sent, urls = [], []
    page.on("request", lambda request: urls.append(request.url))
    with Proxy(service.port, lambda data, upward: (upward and sent.append(data)) or data) as proxy:
        visit(page, service, "digits", proxy.url)
        expect(page.locator("#verdict")).to_have_text("Privacy audit: passed.")
        expect(page.locator("#tested")).to_have_text("They tried to learn: digit.")
        # With no Clear between them: a drawing that has its answer must not merge with the next.
        for digit, form in ((0, first(0)), (1, first(1)), (4, OPEN_FOUR), (1, first(1))):
            # Small, and in a corner. Each is one stroke, since a busy machine might pause between two.
            draw(page, form, left=20, top=15, height=90)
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
        assert re.match(allowed + rb"\?extractor=\w{64}&heads=parity&top_k=3 ", head)
        assert len(head) < 1000
    bodies = [body for _, body in requests if body]
    assert (len(bodies), set(bodies)) == (8, {b"\0", b"\1"})


def test_a_tampered_bundle_is_refused_and_not_kept(page, service):
    tampering = True

    def tamper(data, upward):
        return data.replace(b'"tolerance":0', b'"tolerance":9') if tampering else data

    with Proxy(service.port, tamper) as proxy:
        visit(page, service, "table", proxy.url)
        expect(page.locator("#error")).to_contain_text("could not be verified")
        assert not page.is_visible("#flow")
        tampering = False
        page.click("text=Try again")
        expect(page.locator("#flow")).to_be_visible()


def test_labels_and_column_names_stay_text(page, service, trained):
    visit(page, service, "text")
    for text, label in (("good good good 東京", MARKUP), ("bad bad bad Café", "=1+1")):
        page.fill("textarea", text)
        predict(page)
        assert answer(page) == label
    expect(page.locator("#answers")).to_contain_text(MARKUP)
    assert page.locator("main img").count() == 0

    page.select_option("#model", "table")
    page.fill("#fields input", "0")
    page.select_option("#fields select", MARKUP)
    predict(page)
    assert answer(page) == MARKUP
    assert page.locator("main img").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") == page.viewport_size["width"]

    page.select_option("#model", "sensor")
    page.fill("textarea", "1 2 3")
    predict(page)
    expect(page.locator("#error")).to_contain_text("This takes 96 numbers, and you gave 3.")
    page.fill("textarea", "\n".join(", ".join(map(str, step)) for step in np.round(trained["sensor"].samples[0], 3)))
    predict(page)
    assert answer(page) == trained["sensor"].labels[0]


def test_every_head_answers_under_its_name_and_a_double_tap_makes_no_more_jobs(page, service, float_release):
    sent, sample = submissions(page), np.arange(12) / 4 - 1
    visit(page, service, "m")
    # With decimal commas.
    page.fill("textarea", "; ".join(map(str, sample)).replace(".", ","))
    page.dblclick("#form button")
    expect(page.locator(".answer h3")).to_have_text(["default", "other: head"])
    predict(page)
    expect(page.locator(".label")).to_have_count(2)
    assert len(sent) == 1

    features = service.client().model("m").extract([sample])
    scores = [Direct(float_release, head).scores(features)[0] for head in (0, 1)]
    assert page.locator(".label").all_text_contents() == [max(each, key=each.get) for each in scores]


def test_a_row_is_read_as_it_was_meant_and_its_answer_goes_when_it_changes(page, service):
    sent = submissions(page)
    visit(page, service, "table")
    predict(page)
    expect(page.locator("#error")).to_contain_text("Fill something in")
    for typed, refusal in (("4 2", "size: “4 2” is not a number"), ("1,234", "could mean 1234 or 1.234")):
        field(page, "size").fill(typed)
        predict(page)
        expect(page.locator("#error")).to_contain_text(refusal)
    assert not sent

    expect(field(page, MARKUP)).to_have_value("")
    # Read as 5 or as 75, these would get another answer than they do as 0.05 and 7.5.
    for typed, label in (("0,05", MARKUP), ("7,5", "=1+1"), ("0,75", MARKUP)):
        field(page, "size").fill(typed)
        assert page.locator(".label, #features code").count() == 0
        predict(page)
        assert answer(page) == label
    field(page, MARKUP).select_option("plain")
    assert page.locator(".label").count() == 0


def test_an_answer_that_comes_after_the_input_has_changed_is_dropped(page, service):
    held = []
    visit(page, service, "table")
    page.route("**/jobs?*", lambda route: held.append(route))
    field(page, "size").fill("0")
    with page.expect_request("**/jobs?*"):
        predict(page)
    field(page, "size").fill("8")
    with page.expect_request("**/jobs?*"):
        predict(page)
    expect(page.locator("#delivery")).to_have_text("not confirmed")
    held[1].continue_()
    assert answer(page) == "=1+1"
    with page.expect_response("**/jobs?*") as late:
        held[0].continue_()
    service.ended(late.value.headers["location"].rpartition("/")[2])
    assert answer(page) == "=1+1"


def test_no_match_is_a_sentence_without_bars(page, service, trained, tmp_path):
    table = Release.open(trained["table"].folder)
    features = table.index.features
    head, weights = gallery_head("known", ["thing"], np.zeros((1, features.dim), "f4"))
    Release.write(tmp_path, table.bundle(), features, [(msgspec.structs.replace(head, threshold=2.0), weights)])
    service.publish(tmp_path, "strict")
    visit(page, service, "strict")
    field(page, "size").fill("0")
    predict(page)
    assert answer(page) == "No match"
    expect(page.locator("#answers")).to_contain_text("not like anything that the model knows")
    assert page.locator(".bar").count() == 0


def test_only_a_bundle_that_says_so_takes_a_drawing_and_a_tap_never_replaces_a_photo(page, service, trained, tmp_path):
    # Its name and its size both suggest digits, but its bundle does not.
    service.publish(variant(trained["digits"].folder, tmp_path, input=ImageInput(8, 8)), "digit-faces")
    visit(page, service, "digit-faces")
    for model, hint in (("digit-faces", "Take or choose a photo"), ("digits", "Draw a digit")):
        page.select_option("#model", model)
        expect(page.locator("#hint")).to_have_text(hint)
        upload(page, Image.fromarray(trained["digits"].samples[0]))
        shown = answer(page), pad_picture(page)
        page.tap("#pad")
        if model == "digit-faces":
            draw(page, first(1), left=20, top=15, height=90)
        assert (answer(page), pad_picture(page)) == shown


def test_a_small_screen_shows_that_it_is_busy_and_then_the_answer(page, service):
    page.set_viewport_size({"width": 375, "height": 553})
    visit(page, service, "digits")
    expect(page.locator("#pad")).to_be_visible()
    heights = page.locator("#image .buttons > *").evaluate_all("all => all.map((button) => button.offsetHeight)")
    assert heights == [44] * 3

    # Holds the photo at its decoding, which is what takes a large one long.
    page.evaluate("""() => {
        const decode = createImageBitmap, gate = new Promise((open) => window.openGate = open);
        window.createImageBitmap = (...given) => gate.then(() => decode(...given));
    }""")
    upload(page, Image.new("L", (4000, 3000)))
    expect(page.locator("#status.busy")).to_be_in_viewport(ratio=1)
    page.evaluate("openGate()")
    expect(page.locator(".answer")).to_be_in_viewport(ratio=1)
    expect(page.locator("#pad")).to_be_in_viewport(ratio=1)

    page.set_viewport_size({"width": 320, "height": 300})
    page.select_option("#model", "table")
    field(page, "size").fill("0")
    predict(page)
    expect(page.locator(".answer")).to_be_in_viewport(ratio=1)


def test_a_canvas_that_returns_noise_gives_no_answer(page, service, trained):
    page.add_init_script("""OffscreenCanvasRenderingContext2D.prototype.getImageData = (x, y, width, height) =>
        new ImageData(Uint8ClampedArray.from({length: width * height * 4}, (_, i) => i * 167 % 251), width)""")
    sent = submissions(page)
    visit(page, service, "digits")
    expect(page.locator("#pad")).to_be_visible()
    upload(page, Image.fromarray(trained["digits"].samples[0]))
    expect(page.locator("#error")).to_contain_text("This browser scrambles photos")
    assert not sent
