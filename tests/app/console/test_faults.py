"""The first screen, left open, names each fault. benchmarks/console.py measures how soon."""

import contextlib
import re

import pytest

from tests.small_disk import SmallDisk
from tests.support import faults
from tests.support.console import sign_in
from tests.support.network import OutsideRedis
from tests.support.postgresql import PostgreSQL
from tests.support.service import ROOT

# The aim is ten seconds. The rest is for a machine that is busy with other tests.
SECONDS = 20


def watch(page, service, each_fault):
    service.start("web")
    sign_in(page, service)
    assert page.inner_text("h1") == "No problem found"
    for fault in each_fault:
        faults.wait_until_named(page, fault, SECONDS)
        assert faults.PASSWORD not in page.inner_text("main")


def test_each_fault_of_redis_is_named_and_then_its_end(page, make_service, tmp_path):
    with OutsideRedis(tmp_path / "redis", f"requirepass {faults.PASSWORD}", password=faults.PASSWORD) as outside:
        service = make_service(f"redis://:{faults.PASSWORD}@127.0.0.1:{outside.port}")
        watch(page, service, faults.of_redis(service, outside))
        page.wait_for_selector("#health.well")


def test_each_fault_of_a_role_is_named(page, make_service, receiver):
    service = make_service()
    watch(page, service, faults.of_roles(service, receiver.url))


def test_each_fault_of_the_ledger_and_a_key_at_its_limit_are_named(page, make_service):
    with PostgreSQL() as postgresql:
        service = make_service(database_url=postgresql.new_database(), **faults.LOW_LIMITS)
        watch(page, service, faults.of_the_ledger(service, postgresql))
        service.stop()


def test_the_manuals_table_has_no_other_faults():
    table = re.search(r"^\| Fault \|.*?\n\n", (ROOT / "docs/operations.md").read_text(), re.DOTALL | re.MULTILINE)[0]
    described = [line.removeprefix("| ") for line in table.strip().splitlines()[2:]]
    assert [line for line in described if not line.startswith(tuple(faults.Row))] == []


def test_a_full_disk_is_named(page, make_service, tmp_path):
    with SmallDisk(tmp_path / "disk") as disk:
        if not disk.real:
            pytest.skip("This account may not mount a small disk")
        with contextlib.closing(make_service(home=disk.folder / "home")) as service:
            watch(page, service, faults.of_the_disk(service, disk))
