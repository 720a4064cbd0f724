import io
import json
import re
import shutil
from pathlib import Path

import msgspec
import numpy as np
import pytest
from PIL import Image

from cutlayer.formats.release import Release
from cutlayer.training.auditor import report_page
from cutlayer.training.auditor.findings import Leak, PastAudit, StandingFail
from cutlayer.training.auditor.rebuilding.targets import Grid, Tokens
from cutlayer.training.auditor.reconstruction import ColumnScore, Examples
from tests.phone import devices
from tests.training.auditor.reports import leak, rebuilt, report

STORED = Path(__file__).parents[2] / "compatibility" / "format_1"
HOSTILE = r"<img src=x onerror=alert(1)><!--/heads-->\1"
A4_WIDTH = 672


@pytest.fixture
def gallery(tmp_path):
    """A release of cutlayer 0.1, with its page. Its gallery "product" has the names 0 to 7."""
    return Release.open(shutil.copytree(STORED / "gallery", tmp_path / "gallery"))


def read_page(release):
    return (release.folder / "report.html").read_text(encoding="utf-8")


def write_page(release, examples=None, **changes):
    heads = {head.name: head.weights for head in release.index.heads}
    training = json.loads((STORED / "mlp" / "report.json").read_bytes())["training"]
    content = report(extractor=release.index.extractor, heads=heads, training=training, **changes)
    content["tasks"]["product"] = content["tasks"].pop("size")
    (release.folder / "report.json").write_text(json.dumps(content))
    report_page.write(release, content, np.array([[3, 1, 4, 1, 5]]), examples)
    return read_page(release)


def examples_of(shape, channels=("x", "y", "z")):
    """Movements that are tiny beside the differences between samples, and a guess that misses all of them."""
    rng = np.random.default_rng(0)
    levels = np.arange(8.0)[:, None] * np.ones(np.prod(shape))
    real = levels + rng.normal(0, 0.001, levels.shape)
    return Examples(Grid(real, shape, np.zeros(1), np.ones(1), list(channels)), real, levels, levels)


def with_gallery(release, name="product", labels=("ann", "bob")):
    before = release.index.heads[0]
    spec = msgspec.structs.replace(
        before, name=name, labels=list(labels), weights="f" * 64, config={"entries": 48, "added": True}
    )
    heads = [head for head in release.index.heads if head.name != name]
    return Release(release.folder, msgspec.structs.replace(release.index, heads=[*heads, spec]))


def test_the_page_claims_no_attack_that_did_not_run(gallery):
    untried = Leak(verdict="inconclusive", reason="Too few samples.", decided_by="data")
    page = write_page(
        gallery, verdict="inconclusive", private={"id": untried}, attackers_ran=False, reconstruction=None
    )
    assert "No attacker ran on this secret" in page
    assert not re.search("best attacker|Attackers learned", page)


def test_the_page_counts_the_samples_that_were_used_and_names_quartiles(gallery):
    page = write_page(gallery, private={"income": leak(samples=461, blank=7539, quartiles=[1200, 2500.5, 40000])})
    assert "461 samples with 4 different values were attacked" in page
    assert "Another 7,539 were left out" in page
    assert "The borders are 1,200; 2,500.5; 40,000." in page


def test_the_page_uses_no_unexplained_term(gallery):
    text = re.sub(r"<style>.*?</style>|<[^>]*>", "", write_page(gallery), flags=re.DOTALL)
    assert not re.search(r"cross-fit|decluster|\blabel|\bexcess|\bfloor|(?<!--)t[12]\b|(?<!percentage )points", text)


def test_the_page_lists_every_audit(gallery):
    history = [
        PastAudit(None, None, None, 5, "fail", 300, {"id": "fail"}, None),
        PastAudit("2027-01-04T15:30:00Z", "more.csv", "ab" * 32, 60, "pass", 8000, {"id": "pass"}, "pass"),
    ]
    old, new = write_page(gallery, history=history).split("Every audit")[1].split("<tr>")[2:4]
    assert all(part in old for part in ("Not recorded", "300", "✕ fail"))
    assert all(part in new for part in ("2027-01-04 15:30", "more.csv", "abababababab", ">60<", "✓ pass"))


def test_an_earlier_rebuild_is_not_hidden_by_a_later_pass(gallery):
    earlier = StandingFail(None, "An attacker rebuilt 90%.", None, None, 5)
    page = write_page(gallery, verdict="fail", standing_fails=[earlier])
    assert 'be rebuilt? <span class="badge fail">' in page
    assert "An earlier audit failed, and that fail stands. An attacker rebuilt 90%." in page


def test_a_missed_movement_does_not_look_like_a_perfect_rebuild(gallery):
    page = write_page(gallery, examples_of((3, 50)), input="window")
    heights = {
        line: np.array(re.findall(r",([\d.]+)", points), float)
        for line, points in re.findall(r'<polyline class="(\w+)" points="([^"]+)"', page)
    }
    assert np.ptp(heights["real"]) > 90
    assert np.ptp(heights["attack"]) == 0
    assert "Sample 2, channel z" in page
    assert "The real sensor window" in page


def test_names_and_samples_from_the_data_stay_text(gallery):
    tokens = np.ones((8, 1))
    found = rebuilt(columns=[ColumnScore(HOSTILE, 0.9, 0.1, 0.9)])
    history = [PastAudit("2027", HOSTILE, None, 5, "pass", 9, {HOSTILE: "pass"}, None)]
    changes = {"private": {HOSTILE: leak(reason=HOSTILE)}, "notes": [HOSTILE], "history": history}
    for examples in (Examples(Tokens(tokens, [HOSTILE], []), tokens, tokens, tokens), examples_of((1, 9), [HOSTILE])):
        write_page(gallery, examples, reconstruction=found, **changes)
        for _ in range(2):
            report_page.refresh(with_gallery(gallery, HOSTILE, [HOSTILE]))
        page = read_page(gallery)
        assert "<img src=x" not in page
        assert r"&lt;img src=x onerror=alert(1)&gt;&lt;!--/heads--&gt;\1" in page
        assert page.count("<!--/heads-->") == 1
        assert "http" not in page.replace("http-equiv", "")


@pytest.mark.parametrize("from_this_version", [True, False])
def test_a_refreshed_page_shows_the_gallery_as_it_is_now(gallery, from_this_version):
    if from_this_version:
        page = write_page(gallery, examples_of((1, 4, 4)))
        assert "192 entries under 8 names" in page
        assert "after this audit" not in page
    report_page.refresh(with_gallery(gallery, labels=["ann", "bob", "carol"]))
    assert "<pre>" in read_page(gallery)
    report_page.refresh(with_gallery(gallery), remove_samples=True)
    page = read_page(gallery)
    assert "48 entries under 2 names" in page
    assert "ann · bob" in page
    assert page.count('"product" changed after this audit') == 1
    assert not re.search("carol|<pre>|<img|In the audit it was right", page)
    assert gallery.index.extractor in page


def test_a_new_head_is_marked_and_the_audited_one_keeps_its_score(gallery):
    write_page(gallery)
    report_page.refresh(with_gallery(gallery, "staff"))
    page = read_page(gallery)
    assert '"staff" was added after this audit' in page
    assert '"product" changed' not in page
    assert "In the audit it was right 95.0%" in page


def test_refreshing_leaves_alone_a_release_with_no_page_of_ours(gallery):
    page = gallery.folder / "report.html"
    (gallery.folder / "report.json").unlink()
    report_page.refresh(gallery)
    assert "may have changed" in read_page(gallery)
    page.write_bytes(b"<h2>\xff mine</h2>")
    report_page.refresh(gallery)
    assert page.read_bytes() == b"<h2>\xff mine</h2>"
    page.unlink()
    report_page.refresh(gallery)
    assert not page.exists()


MEASURE = """() => {
  const shown = [...document.body.querySelectorAll("*")].filter((element) => element.getClientRects().length);
  return {
    smallestText: Math.min(...shown.map((element) => parseFloat(getComputedStyle(element).fontSize))),
    rightEdge: Math.max(document.body.scrollWidth, ...shown.map((element) => element.getBoundingClientRect().right)),
    scaledText: document.querySelectorAll("svg text").length,
  };
}"""


def test_the_page_fits_a_phone_and_survives_a_grey_print(gallery):
    names = ["diagnosis", "town", "x" * 90, "the household's income before tax in the last full year"]
    private = {name: leak(verdict=verdict) for name, verdict in zip(names, ["fail", "pass"] * 2, strict=True)}
    write_page(gallery, examples_of((3, 50)), verdict="fail", private=private)
    with devices.chromium() as browser:
        page = browser.new_page()
        page.goto((gallery.folder / "report.html").as_uri())
        for media, width in [("screen", 390), ("screen", 1280), ("print", A4_WIDTH)]:
            page.emulate_media(media=media)
            page.set_viewport_size({"width": width, "height": 844})
            measured = page.evaluate(MEASURE)
            assert measured["rightEdge"] <= width
            assert measured["smallestText"] >= 12
            assert measured["scaledText"] == 0
        # A browser prints no backgrounds unless it is asked to.
        page.add_style_tag(content="* { background: none !important }")

        def ink(selector):
            picture = Image.open(io.BytesIO(page.locator(selector).first.screenshot())).convert("L")
            return np.mean(np.asarray(picture) < 160)

        assert ink(".meter.main .bar i") > 0.8
        assert ink(".secret .badge.fail") > 1.5 * ink(".secret .badge.pass")
