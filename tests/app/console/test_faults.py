"""The first screen, left open, names each fault. benchmarks/console.py measures how soon."""

import contextlib

import pytest

from tests.small_disk import SmallDisk
from tests.support import faults
from tests.support.console import sign_in
from tests.support.network import OutsideRedis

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


def test_a_full_disk_is_named(page, make_service, tmp_path):
    with SmallDisk(tmp_path / "disk") as disk:
        if not disk.real:
            pytest.skip("This account may not mount a small disk")
        with contextlib.closing(make_service(home=disk.folder / "home")) as service:
            watch(page, service, faults.of_the_disk(service, disk))
