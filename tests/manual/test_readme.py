import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.support.manual import RUNNERS, examples, follow
from tests.support.service import ROOT, Service

PAGES = sorted(path.relative_to(ROOT).as_posix() for path in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])


def photo(path, pose, random):
    pixels = random.integers(60, size=(12, 12), dtype="u1")
    pixels[:, :] += np.where((np.arange(12) < 6) == (pose == "left"), 150, 0).astype("u1")
    Image.fromarray(pixels).save(path)


def test_the_readme_takes_photos_to_a_result(tmp_path):
    random, lines = np.random.default_rng(0), ["file,pose,person"]
    (tmp_path / "photos").mkdir()
    for number in range(120):
        pose = ["left", "right"][number % 2]
        photo(tmp_path / "photos" / f"{number}.png", pose, random)
        lines.append(f"{number}.png,{pose},p{number // 2 % 3}")
    (tmp_path / "photos" / "labels.csv").write_text("\n".join(lines))
    photo(tmp_path / "photo.jpg", "right", random)
    with Service(tmp_path / "service", hold_redis=False) as service:
        printed = follow("README.md", service, tmp_path)
    assert re.search(r"^photo.jpg\s+right\b", printed, re.MULTILINE)
    assert "right" in printed.splitlines()


@pytest.mark.parametrize("page", PAGES)
def test_a_page_with_examples_has_a_test_that_follows_it(page):
    tests = "".join(path.read_text() for path in Path(__file__).parent.glob("test_*.py"))
    runnable = [each for each in examples(page) if each.language in {"sh", *RUNNERS} and "unrun" not in each.marks]
    assert not runnable or f'"{page}"' in tests
    # A command in a block with no language would escape the run.
    assert not [each.code for each in examples(page) if not each.language and each.code.startswith("cutlayer ")]


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", (ROOT / page).read_text()):
        path = (ROOT / page).parent / target if target else ROOT / page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings], anchor
