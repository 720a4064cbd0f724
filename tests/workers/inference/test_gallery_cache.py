import itertools
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sqlalchemy import delete, insert, select

from cutlayer.formats.features import FeatureSpec
from cutlayer.matching import Entries, Matcher
from cutlayer.service.ledger.database import Ledger
from cutlayer.service.ledger.errors import LedgerUnavailable
from cutlayer.service.ledger.galleries import enrolling, forgetting, reading, tables
from cutlayer.service.ledger.galleries.enrolling import NewEntries, NewEntry
from cutlayer.service.ledger.galleries.names import Place
from cutlayer.service.ledger.galleries.revisions import SMALL
from cutlayer.service.settings import Settings
from cutlayer.workers.inference import gallery_cache, large_gallery
from cutlayer.workers.inference.gallery_cache import GalleryCache, Missing
from tests.support.galleries import calibration
from tests.support.service import until

FEATURES = FeatureSpec.of([32], levels=4)
MATCHER = Matcher(FEATURES, calibration("entry"))
_names, _random = itertools.count(), np.random.default_rng(0)


class Gallery:
    """A gallery in the ledger, and what it should hold."""

    def __init__(self, ledger):
        self.ledger, self.place, self.truth = ledger, Place("k", "m", f"g{next(_names)}", None), []

    def add(self, label, count):
        entries = [NewEntry(label.encode(), _random.bytes(FEATURES.row_bytes)) for _ in range(count)]
        with self.ledger.write() as connection:
            enrolling.enroll(connection, NewEntries(self.place, "a", entries), Settings())
        self.truth += [(label, entry.features) for entry in entries]
        return self

    def forget(self, label):
        with self.ledger.write() as connection:
            forgetting.forget(connection, self.place, forgetting.Choice(label))
        self.truth = [entry for entry in self.truth if entry[0] != label]

    def fetch(self, cache, extractor="a"):
        return cache.fetch([self.place.address], extractor, MATCHER)[self.place.address]

    def check(self, cache):
        found = until(lambda: (found := self.fetch(cache)) is not Missing.LOADING and found, every=0.002)
        parts = [found] if isinstance(found, Entries) else map(found.entries_of, "abcde")
        size = FEATURES.row_bytes
        held = [(label, data[at * size :][:size]) for labels, data in parts for at, label in enumerate(labels)]
        assert sorted(held) == sorted(self.truth)


@pytest.fixture
def sqlite(tmp_path):
    ledger = Ledger.in_file(tmp_path / "ledger")
    yield ledger
    ledger.close()


def test_workers_that_look_at_different_times_each_find_exactly_what_the_ledger_holds(ledger, monkeypatch):
    monkeypatch.setattr(gallery_cache, "MOST_READ_FOR_A_BATCH", SMALL + 50)
    monkeypatch.setattr(large_gallery, "PAGE_ENTRIES", 90)
    caches = [GalleryCache(ledger, most_bytes) for most_bytes in (1 << 30, 1 << 30, 1)]
    label = st.sampled_from("abcde")
    add = st.tuples(st.just("add"), label, st.sampled_from([1, 3, SMALL // 2, SMALL + 1]))
    step = add | st.tuples(st.just("forget"), label) | st.tuples(st.just("check"), st.sampled_from(caches))

    @settings(max_examples=12)
    @given(st.lists(step, min_size=12, max_size=20))
    def run(steps):
        gallery = Gallery(ledger)
        for method, *arguments in steps + [("check", cache) for cache in caches]:
            getattr(gallery, method)(*arguments)

    run()


def test_only_what_changed_is_read_and_many_small_galleries_take_one_query(sqlite):
    cache, large = GalleryCache(sqlite, 1 << 30), Gallery(sqlite).add("a", 2 * SMALL).add("b", 2)
    small = [Gallery(sqlite).add("a", 5) for _ in range(3)]
    large.check(cache)
    large.add("c", 3).forget("b")
    with mock.patch.object(reading, "page_after", wraps=reading.page_after) as pages:
        large.check(cache)
    assert pages.call_args_list[0].args[2] == 2 * SMALL + 2

    addresses = [gallery.place.address for gallery in small]
    with mock.patch.object(reading, "whole_galleries", wraps=reading.whole_galleries) as reads:
        cache.fetch(addresses, "a", MATCHER)
        cache.fetch(addresses, "a", MATCHER)
        small[0].add("b", 1)
        cache.fetch(addresses, "a", MATCHER)
    assert [len(call.args[1]) for call in reads.call_args_list] == [3, 1]
    assert small[0].fetch(cache, "another extractor") is Missing.OUTDATED


def test_a_worker_too_far_behind_reads_the_gallery_again(sqlite):
    cache, gallery = GalleryCache(sqlite, 1 << 30), Gallery(sqlite).add("a", SMALL + 1).add("b", 1)
    gallery.check(cache)
    gallery.forget("b")
    for _ in range(40):
        gallery.add("c", 1)
    gallery.check(cache)


def test_a_database_that_is_restored_under_a_worker_is_noticed(sqlite):
    cache, gallery = GalleryCache(sqlite, 1 << 30), Gallery(sqlite).add("a", SMALL + 1).add("a", 1)
    saved_tables = [tables.galleries, tables.entries, tables.changes]
    with sqlite.read() as connection:
        saved, truth = [connection.execute(select(each)).mappings().all() for each in saved_tables], list(gallery.truth)
    gallery.add("b", 1).check(cache)
    with sqlite.write() as connection:
        for table, rows in zip(saved_tables, saved, strict=True):
            connection.execute(delete(table))
            connection.execute(insert(table), rows)
    gallery.truth = truth
    gallery.add("c", 1).add("d", 1).check(cache)


def test_an_update_that_the_ledger_interrupts_goes_on_where_it_stopped(sqlite, monkeypatch):
    monkeypatch.setattr(large_gallery, "PAGE_ENTRIES", 2)
    cache, gallery = GalleryCache(sqlite, 1 << 30), Gallery(sqlite).add("a", SMALL + 1)
    gallery.check(cache)
    gallery.add("b", 5)
    failing = mock.patch.object(reading, "page_after", wraps=reading.page_after)
    with failing as pages, pytest.raises(LedgerUnavailable):
        pages.side_effect = [mock.DEFAULT, LedgerUnavailable()]
        gallery.fetch(cache)
    gallery.check(cache)


def test_memory_stays_within_its_allowance(sqlite):
    cache, galleries = GalleryCache(sqlite, 3000), [Gallery(sqlite).add("a", 5) for _ in range(10)]
    for gallery in galleries:
        gallery.check(cache)
        assert 0 < cache.nbytes <= 3000
    with mock.patch.object(reading, "whole_galleries", wraps=reading.whole_galleries) as reads:
        galleries[-1].check(cache)
        assert not reads.called
        galleries[0].check(cache)
        assert reads.called
