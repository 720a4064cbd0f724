import pytest
from sqlalchemy import func, select

from cutlayer.service.ledger.galleries import enrolling, forgetting, reading, revisions, tables
from cutlayer.service.ledger.galleries.enrolling import GalleryFull, KeyReused, NewEntries, NewEntry
from cutlayer.service.ledger.galleries.forgetting import Choice
from cutlayer.service.ledger.galleries.names import EntryId, Place
from cutlayer.service.settings import Settings

SHARED, ANN, BO = Place("k", "m", "staff", None), Place("k", "m", "own", "ann"), Place("k", "m", "own", "bo")


def enroll(ledger, place, labels, extractor="a", features=b"row", settings=None, **options):
    new = NewEntries(place, extractor, [NewEntry(label.encode(), features) for label in labels], **options)
    with ledger.write() as connection:
        return enrolling.enroll(connection, new, settings or Settings())


def write(ledger, task, *arguments):
    with ledger.write() as connection:
        return task(connection, *arguments)


def listed(ledger, place, label=None, limit=1000):
    found, after = [], None
    with ledger.read() as connection:
        while True:
            page = reading.list_entries(connection, place, label, after, limit)
            found += page.entries
            if page.next is None:
                return found
            after = EntryId.parse(page.next)


def labels(ledger, place):
    return sorted(entry.label for entry in listed(ledger, place))


def count(ledger, table):
    with ledger.read() as connection:
        return connection.scalar(select(func.count()).select_from(table))


def test_pages_hold_every_entry_of_every_extractor_once(ledger):
    ids = [*enroll(ledger, SHARED, ["nul\0", "é", "x"]), *enroll(ledger, SHARED, ["x", "y", "z"], "b")]
    enroll(ledger, SHARED._replace(key="another"), ["theirs"])
    for limit in (1, 2, 3, 6, 7):
        assert sorted(entry.id for entry in listed(ledger, SHARED, limit=limit)) == sorted(map(str, ids))
    assert sorted(entry.extractor for entry in listed(ledger, SHARED, "x", limit=1)) == ["a", "b"]
    assert "nul\0" in labels(ledger, SHARED)


def test_a_retry_adds_nothing_even_after_its_entries_were_removed(ledger):
    ids = enroll(ledger, ANN, "xx", idempotency_key="once")
    assert enroll(ledger, ANN, "xx", idempotency_key="once") == ids
    assert labels(ledger, ANN) == ["x", "x"]
    with pytest.raises(KeyReused):
        enroll(ledger, ANN, "xy", idempotency_key="once")
    assert enroll(ledger, BO, "xx", idempotency_key="once") != ids

    write(ledger, forgetting.erase_subject, "k", "ann")
    assert enroll(ledger, ANN, "xx", idempotency_key="once") == ids
    assert labels(ledger, ANN) == []
    write(ledger, enrolling.expire_receipts, 0)
    assert count(ledger, tables.receipts) == 2
    write(ledger, enrolling.expire_receipts, 2**50)
    assert count(ledger, tables.receipts) == 0


def test_distinct_leaves_out_only_what_the_same_label_has(ledger):
    assert len(enroll(ledger, SHARED, "xxy", distinct=True)) == 2
    assert enroll(ledger, SHARED, "xy", distinct=True, idempotency_key="none new") == []
    assert len(enroll(ledger, SHARED, "xz", distinct=True)) == 1
    assert len(enroll(ledger, SHARED, "x", features=b"new", distinct=True)) == 1


def test_a_label_is_forgotten_under_every_extractor_and_an_id_only_at_its_own_place(ledger):
    (anns,) = enroll(ledger, ANN, "x")
    enroll(ledger, BO, "xy")
    enroll(ledger, BO, "xy", "b")
    assert write(ledger, forgetting.forget, BO, Choice(id=anns)) == 0
    assert write(ledger, forgetting.forget, BO, Choice(label="x")) == 2
    assert write(ledger, forgetting.forget, BO, Choice(extractor="a")) == 1
    assert [(entry.label, entry.extractor) for entry in listed(ledger, BO)] == [("y", "b")]
    assert write(ledger, forgetting.forget, ANN, Choice(id=anns)) == 1
    assert count(ledger, tables.galleries) == 1


def test_limits_refuse_a_whole_enrolment_and_removal_makes_room(ledger):
    settings = Settings(subject_entries=3, key_entries=7)
    enroll(ledger, ANN, "xx", settings=settings)
    with pytest.raises(GalleryFull, match="SUBJECT_ENTRIES"):
        enroll(ledger, ANN, "yy", settings=settings)
    enroll(ledger, ANN, "xxx", "b", settings=settings)
    with pytest.raises(GalleryFull, match="KEY_ENTRIES"):
        enroll(ledger, SHARED, "zzz", settings=settings)
    assert count(ledger, tables.galleries) == 2
    write(ledger, forgetting.erase_subject, "k", "ann")
    assert len(enroll(ledger, SHARED, "z" * 7, settings=settings)) == 7


def test_an_extractor_and_a_subject_are_removed_whole_however_large(ledger, monkeypatch):
    monkeypatch.setattr(forgetting, "MOST_AT_ONCE", 2)
    for place in (ANN, ANN._replace(model="n"), BO, SHARED):
        enroll(ledger, place, "xxyyz")
    enroll(ledger, BO, "x", "b")
    write(ledger, forgetting.erase_subject, "k", "ann")
    assert count(ledger, tables.entries) == 11
    while write(ledger, forgetting.forget_extractor, "m", "a"):
        pass
    assert [entry.extractor for entry in listed(ledger, BO)] == ["b"]
    assert count(ledger, tables.entries) == 1


def test_the_log_of_changes_stays_in_proportion_to_its_gallery(ledger):
    size = revisions.SMALL + 8
    enroll(ledger, SHARED, "x" * size)
    for _ in range(20):
        enroll(ledger, SHARED, "y")
        write(ledger, forgetting.forget, SHARED, Choice(label="y"))
    assert count(ledger, tables.changes) == size // revisions.ENTRIES_FOR_A_CHANGE
    write(ledger, forgetting.forget, SHARED, Choice(label="x"))
    assert count(ledger, tables.changes) == 0
