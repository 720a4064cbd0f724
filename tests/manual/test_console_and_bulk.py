import re
from unittest import mock

from tests.support import releases
from tests.support.manual import examples, follow


def test_the_console(make_service, tmp_path):
    printed = follow("docs/console.md", make_service(), tmp_path)
    assert re.search(r"/console/sign-in#clo_.*\nada +20.*is revoked", printed, re.DOTALL)


def test_bulk_files(live, packaged_release, tmp_path):
    live.publish(releases.for_table(packaged_release, tmp_path / "release", ["weight"]), "orders")
    (tmp_path / "orders.csv").write_text("order_id,weight\n00041,2.5\n00042,heavy\n00043,1\n00044,4\n")
    with mock.patch.object(live, "log", tmp_path / "printed"):
        assert "3 answered, 1 with an error" in follow("docs/bulk.md", live, tmp_path)
    header, _, bad = next(each.code for each in examples("docs/bulk.md") if each.language == "csv").splitlines()
    written = (tmp_path / "results.csv").read_text()
    assert written.startswith(header) and bad.partition("…")[0] in written
