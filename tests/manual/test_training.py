import re

import pytest

from tests.support.manual import follow
from tests.support.service import Service


def test_a_table_becomes_an_audited_and_served_model(tmp_path):
    with Service(tmp_path / "service") as service:
        printed = follow("docs/training.md", service, tmp_path)
    assert "Inputs read as numbers: gigabytes, calls." in printed
    assert "Verdict: pass." in printed
    assert "new.csv\tlarge\t" in printed
    assert float(re.search(r"Trained: (\S+)", printed)[1]) > 0.93


def test_numbers_and_tags_are_trained_and_served(tmp_path):
    with Service(tmp_path / "service") as service:
        printed = follow("docs/tags-and-numbers.md", service, tmp_path)
    rent, tags = (line for line in printed.splitlines() if line.startswith("new.csv\t"))
    assert float(re.search(r"\d{4}", rent)[0]) == pytest.approx(200 + 11 * 120 + 20 * 10, abs=80)
    assert set(re.findall("roomy|view|period", tags)) == {"roomy", "view"}


def test_a_gallery_gains_and_loses_labels(tmp_path):
    with Service(tmp_path / "service", hold_redis=False) as service:
        printed = follow("docs/heads.md", service, tmp_path)
    assert re.search(r"13 products; no match under 0\.\d+", printed)
