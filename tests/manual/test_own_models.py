import re
from unittest import mock

from tests.support.manual import follow
from tests.support.service import Service


def test_two_halves_are_packaged_and_audited(tmp_path):
    with Service(tmp_path / "service", hold_redis=False) as service:
        printed = follow("docs/own-models.md", service, tmp_path)
    assert "Packaged: fail" in printed
    assert "Bytes a photo: 72" in printed


def test_three_kinds_of_output_answer_in_one_job(live, tmp_path):
    # Other tests read the service's own log, so what the examples print stays out of it.
    with mock.patch.object(live, "log", tmp_path / "printed"):
        printed = follow("docs/outputs.md", live, tmp_path)
    assert re.search(r"Sky: (clear|cloudy)\nWarnings: \[.*\]\nForecast: \[\S+, \S+\]", printed)
