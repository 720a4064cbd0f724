"""The page for a model that takes sound, in a Chromium whose microphone plays a file."""

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.phone import devices
from tests.phone.screen import answer, submissions, visit
from tests.support.sounds import in_a_room, saved, sound

RATE = 48_000
# Keeps each stream that the page opens, so that a test can see whether it was closed.
WATCH_MICROPHONE = """
const open = navigator.mediaDevices.getUserMedia.bind(navigator.mediaDevices);
window.tracks = [];
navigator.mediaDevices.getUserMedia = async (wanted) => {
    const stream = await open(wanted);
    tracks.push(...stream.getTracks());
    return stream;
};
"""


def recording(kind, form="WAV"):
    rng = np.random.default_rng(1)
    return saved(in_a_room(sound(kind, rng, RATE), rng, RATE, before=1), RATE, form)


def choose(page, content):
    page.wait_for_selector("#sound")
    page.set_input_files("#sound-file", {"name": "sound", "mimeType": "application/octet-stream", "buffer": content})


def visit_securely(page, service):
    """A browser trusts its own machine as it trusts HTTPS."""
    page.goto(f"{service.url}/#token={service.token()}&publisher={service.publisher}&model=sound")


@pytest.fixture(scope="module")
def browser(built, tmp_path_factory):
    if not devices.CHROMIUM:
        pytest.skip("Chromium is not installed")
    (played := tmp_path_factory.mktemp("microphone") / "falling.wav").write_bytes(recording("falling"))
    microphone = ["--use-fake-device-for-media-stream", f"--use-file-for-fake-audio-capture={played}%noloop"]
    with devices.chromium(f"--js-flags={' '.join(devices.QUICK_START)}", *microphone) as browser:
        yield browser


def test_a_recording_ends_by_itself_closes_the_microphone_and_sends_only_features(page, service):
    page.context.grant_permissions(["microphone"])
    page.add_init_script(WATCH_MICROPHONE)
    sent = submissions(page)
    visit_securely(page, service)
    choose(page, recording("rising"))
    assert answer(page) == "rising"

    page.click("#record")
    expect(page.locator(".label")).to_have_count(0)
    assert answer(page) == "falling"
    assert page.evaluate("tracks.map((track) => track.readyState)") == ["ended"]
    assert [len(request.post_data_buffer) for request in sent] == [1, 1]

    # A file that is chosen during a recording replaces it.
    page.click("#record")
    expect(page.locator("#sound-note")).to_contain_text("Listening")
    choose(page, recording("rising"))
    assert answer(page) == "rising"
    assert page.evaluate("tracks.map((track) => track.readyState)") == ["ended", "ended"]


def test_a_microphone_that_is_denied_is_explained(page, service):
    page.context.grant_permissions([])
    visit_securely(page, service)
    page.click("#record")
    expect(page.locator("#error")).to_contain_text("may not use the microphone")
    expect(page.locator("#record")).to_have_text("Record")


def test_without_https_the_page_says_so_and_takes_a_file_which_outlasts_a_reload(page, service):
    sent = submissions(page)
    visit(page, service, "sound")
    expect(page.locator("#sound-note")).to_contain_text("only over HTTPS")
    expect(page.locator("#record")).to_be_hidden()
    choose(page, recording("rising", "MP3"))
    assert answer(page) == "rising"
    expect(page.locator("#player")).to_have_js_property("readyState", 4)

    page.reload()
    expect(page.locator("#progress")).to_have_text("Your input is still here.")
    page.click("#action")
    assert answer(page) == "rising"

    for content, cause in ((saved(np.zeros(RATE), RATE), "is silent"), (b"some text", "cannot be read as sound")):
        choose(page, content)
        expect(page.locator("#error")).to_contain_text(cause)
        expect(page.locator(".label")).to_have_count(0)
    assert len(sent) == 2
