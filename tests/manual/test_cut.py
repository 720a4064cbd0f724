import re

from tests.support.manual import follow
from tests.support.service import Service


def test_a_module_is_cut(tmp_path):
    with Service(tmp_path / "service", hold_redis=False) as service:
        printed = follow("docs/cut.md", service, tmp_path)
    assert int(re.search(r"8 bytes keep (\d+)% of the answers", printed)[1]) >= 85
