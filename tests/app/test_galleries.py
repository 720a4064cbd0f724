"""Live galleries, and galleries inside a release, as phones and backends meet them."""

import contextlib
import secrets
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection

import numpy as np
import pytest
from msgspec.structs import replace

from cutlayer.errors import InputError, JobError, ServiceError
from cutlayer.service.ledger.galleries.revisions import SMALL
from cutlayer.service.registry.models import Models
from cutlayer.workers.inference.gallery_cache import MOST_READ_FOR_A_BATCH
from tests.support.live_galleries import DIM, gallery_release, strangers, thing, views
from tests.support.service import until

NOTHING = {"label": None, "score": 0, "top": [], "match": False}
NON_MATCHES = 200
BINARY = {"Content-Type": "application/octet-stream"}


@pytest.fixture(scope="module")
def service(live, tmp_path_factory):
    live.things = live.publish(gallery_release(tmp_path_factory.mktemp("things")), "things")
    return live


@pytest.fixture
def name():
    """A gallery or a subject that no other test uses."""
    return secrets.token_hex(4)


def phone(service, model="things", **grant):
    return service.client(key=service.client().create_token(**grant).token).model(model)


def entries(service, method, gallery, query="", key=None, **options):
    return service.call(method, f"/v1/models/things/galleries/{gallery}/entries{query}", key, **options)


def search(service, rows, key, model="things", **options):
    return service.submit(service.things, np.asarray(rows).tolist(), model, key, wait=20, **options)


def test_a_phone_enrols_searches_verifies_lists_and_forgets(service):
    model = phone(service, enroll=True)
    mug, cup = views(10, 1, seed=1)[0], views(11, 1, seed=1)[0]
    assert model.predict(mug, gallery="own").label is None

    ids = model.enroll(views(10), label="mug", gallery="own")
    model.enroll(views(11), label="café ☕/&\0")
    assert [result.label for result in model.predict_many([mug, cup, thing(12)], gallery="own")] == [
        "mug",
        "café ☕/&\0",
        None,
    ]
    job = model.submit([mug], gallery="own").wait()
    assert (job.gallery, job.results[0].label) == ("own", "mug")
    assert model.verify(mug, label="mug", gallery="own").match is True
    assert model.verify(cup, label="mug").match is False
    assert model.verify(cup, label="nobody").match is False
    assert [entry.id for entry in model.entries(label="mug")] == ids

    assert model.forget(id=ids[0]) == 1
    assert model.predict(mug, gallery="own").label == "mug"
    assert model.forget(label="mug", gallery="own") == 2
    assert model.predict(mug, gallery="own").label is None
    assert model.forget(label="café ☕/&\0") == 3
    assert model.entries() == []
    with pytest.raises(InputError):
        model.verify(mug, label=None)


def test_subjects_and_keys_have_galleries_apart_and_a_server_key_reaches_its_subjects(service, name):
    backend, ann = service.client().model("things"), phone(service, subject=name)
    backend.enroll(views(10), label="mug", gallery="own", subject=name)
    backend.enroll(views(10), label="shared mug", gallery=name)
    assert ann.predict(thing(10), gallery="own").label == "mug"
    assert backend.verify(thing(10), label="mug", subject=name).match
    assert phone(service, subject=f"{name}2").predict(thing(10), gallery="own").label is None

    rival = service.client(key=service.new_key()[0]).model("things")
    assert rival.predict(thing(10), gallery="own", subject=name).label is None
    assert rival.predict(thing(10), gallery=name).label is None
    assert rival.forget(id=backend.entries(gallery=name)[0].id, gallery=name) == 0
    assert backend.predict(thing(10), gallery=name).label == "shared mug"


def test_a_token_reaches_only_what_it_was_given(service, name):
    body = {"extractor": service.things.extractor, "features": views(10).tolist(), "label": "mug"}
    plain, trusted = service.token(), service.token(enroll=True, galleries=[name])
    for key, gallery, more in [(plain, "own", {}), (trusted, name, {}), (trusted, "own", {"subject": "another"})]:
        query = "&".join(f"{field}={value}" for field, value in {"label": "mug", **more}.items())
        assert entries(service, "POST", gallery, key=key, json=body | more).status == 403
        assert entries(service, "GET", gallery, f"?{query}", key).status == 403
        assert entries(service, "DELETE", gallery, f"?{query}", key).status == 403
    assert search(service, views(10), plain, gallery=name).status == 403
    assert search(service, views(10), trusted, gallery="another").status == 403
    assert search(service, views(10), trusted, gallery="own", subject="another").status == 403
    assert search(service, views(10), trusted, gallery=name).status == 200
    assert entries(service, "POST", "own", key=service.token(enroll=True, models=["m"]), json=body).status == 404

    def can_enroll(key, model):
        return service.call("GET", f"/v1/models/{model}", key).json()["can_enroll"]

    assert [can_enroll(trusted, "things"), can_enroll(plain, "things"), can_enroll(trusted, "m")] == [
        True,
        False,
        False,
    ]


@pytest.mark.parametrize("labels", [3, SMALL])
def test_a_phone_learns_only_the_label_that_matched(service, name, labels):
    backend = service.client().model("things")
    samples = np.concatenate([views(100 + number, 2) for number in range(labels)])
    backend.enroll(samples, label=[f"person {number // 2}" for number in range(2 * labels)], gallery=name)
    rows = backend.extract([thing(100), strangers(1)[0]])

    owner, stranger = search(service, rows, service.key, gallery=name, top_k=1000).json()["results"]
    assert (owner["label"], len(owner["top"]), stranger["label"], len(stranger["top"])) == (
        "person 0",
        labels,
        None,
        labels,
    )
    assert stranger["score"] > 0.3

    token = service.token(subject=name, galleries=[name])
    shown = [owner | {"top": owner["top"][:1]}, NOTHING]
    assert search(service, rows, token, gallery=name, top_k=1000).json()["results"] == shown
    # The phone can read a job that its backend submits for it.
    assert search(service, rows, service.key, gallery=name, top_k=1000, subject=name).json()["results"] == shown
    assert search(service, rows, token, gallery=name, label="person 0").json()["results"] == shown
    for claim in ("person 1", "nobody"):
        assert search(service, rows, token, gallery=name, label=claim).json()["results"] == [NOTHING] * 2


@pytest.mark.parametrize("published_by", ["today's", "0.1"])
def test_a_gallery_inside_a_release_hides_its_labels_and_other_peoples_heads(service, tmp_path, name, published_by):
    service.publish(gallery_release(tmp_path), name)
    if published_by == "0.1":
        Models(service.redis).change(name, lambda old: replace(old, versions=[replace(old.current, outputs={})]))
        until(lambda: service.call("GET", f"/v1/models/{name}").json()["outputs"]["known"]["kind"] == "class")
    token, rows = service.token(), [thing(1), thing(3)]

    owner, stranger = search(service, rows, token, name, top_k=1000).json()["results"]
    assert ([each["label"] for each in owner["top"]], stranger) == (["first"], NOTHING)
    several = search(service, rows, token, name, heads=["known"], top_k=1000).json()["results"]
    assert several == [{"heads": {"known": owner}}, {"heads": {"known": NOTHING}}]
    assert len(search(service, rows, service.key, name, top_k=1000).json()["results"][1]["top"]) == 2

    for asked in ({"head": "alice"}, {"heads": ["known", "alice"]}):
        assert search(service, rows, token, name, **asked).json()["type"] == "urn:cutlayer:unknown-head"
    answers = [search(service, rows, token, name, head="bob"), service.call("GET", "/v1/models", token)]
    assert not any(b"alice" in answer.data for answer in answers)
    alices = search(service, rows, service.token(galleries=["alice"]), name, head="alice").json()["results"]
    assert [result["label"] for result in alices] == [None, "secret"]


@pytest.mark.parametrize("inside_a_release", [False, True])
def test_concurrent_jobs_show_a_subject_no_more_non_matches_than_its_limit(service, name, inside_a_release):
    body = {"extractor": service.things.extractor, "features": [thing(1).tolist()], "label": "first"}
    entries(service, "POST", name, json=body)
    token, asked = service.token(subject=name, galleries=[name]), {} if inside_a_release else {"gallery": name}
    matching = search(service, [thing(1)] * (NON_MATCHES + 1), token, **asked).json()
    assert {result["label"] for result in matching["results"]} == {"first"}
    kept = {"Idempotency-Key": "before"}
    before = search(service, [thing(1)], token, headers=kept, **asked).json()

    with ThreadPoolExecutor(12) as threads:
        answers = list(threads.map(lambda seed: search(service, strangers(30, seed), token, **asked), range(12)))
    jobs = [answer.json() for answer in answers if answer.status != 429]
    assert sum(len(job["results"] or ()) for job in jobs) == NON_MATCHES // 30 * 30
    assert all("CUTLAYER_SUBJECT_NON_MATCHES" in job["error"] for job in jobs if not job["results"])

    refused = search(service, [thing(1)], service.token(subject=name, galleries=[name]), **asked)
    assert (refused.status, refused.json()["type"]) == (429, "urn:cutlayer:too-many-non-matches")
    assert 3000 < int(refused.headers["Retry-After"]) <= 3600
    assert search(service, [thing(1)], token, headers=kept, **asked).json() == before
    assert search(service, strangers(1), token, gallery="own").json()["status"] == "succeeded"
    assert search(service, strangers(1), service.token(galleries=[name]), **asked).json()["status"] == "succeeded"


def test_entries_stay_with_their_extractor_and_a_forgotten_label_survives_no_rollback(service, tmp_path, name):
    service.publish(gallery_release(tmp_path / "old"), name)
    old = phone(service, name, subject=name, enroll=True)
    old.enroll(np.concatenate([views(10), views(11)]), label=["mug"] * 3 + ["cup"] * 3)
    service.publish(gallery_release(tmp_path / "same extractor", match="entry"), name)
    assert old.predict(thing(10), gallery="own").label == "mug"

    printed = service.cli("publish", gallery_release(tmp_path / "new", seed=1), "--name", name, "--unaudited")
    assert "have phones enrol again" in printed
    new = phone(service, name, subject=name, enroll=True)
    assert (old.outdated_labels(), new.outdated_labels()) == ([], ["cup", "mug"])
    with pytest.raises(JobError, match="Enrol them again"):
        new.predict(thing(10), gallery="own")
    new.enroll(views(10), label="mug")
    assert new.outdated_labels() == ["cup"]
    assert [model.predict(thing(10), gallery="own").label for model in (old, new)] == ["mug", "mug"]

    assert new.forget(label="mug") == 6
    with service.rollout() as rollout:
        rollout.roll_back(name)
        new.refresh()
        assert [result.label for result in new.predict_many([thing(10), thing(11)], gallery="own")] == [None, "cup"]
        rollout.promote(name, 3)
        rollout.retire(name, 2)
    until(lambda: service.submit(service.things, [thing(1).tolist()], name).status == 410)
    old.enroll(views(11), label="cup")
    assert (old.outdated_labels(), old.predict(thing(11), gallery="own").label) == ([], "cup")


def test_a_binary_enrolment_is_safe_to_repeat(service, name):
    def send(label):
        headers = BINARY | {"Idempotency-Key": name}
        query = f"?extractor={service.things.extractor}&label={label}"
        return entries(service, "POST", name, query, headers=headers, body=views(10).tobytes())

    first, again = send("mug"), send("mug")
    assert (first.status, again.status, again.json()) == (201, 201, first.json())
    assert send("cup").json()["type"] == "urn:cutlayer:idempotency-conflict"
    page = entries(service, "GET", name, "?limit=2").json()
    rest = entries(service, "GET", name, f"?after={page['next']}").json()
    assert ([entry["id"] for entry in page["entries"] + rest["entries"]], rest["next"]) == (first.json()["ids"], None)
    assert search(service, [thing(10)], service.key, gallery=name).json()["results"][0]["label"] == "mug"


def test_a_gallery_too_large_to_read_for_a_batch_is_loaded_searched_and_removed(service, name):
    query = f"?extractor={service.things.extractor}&label="
    for label, rows in [("many", strangers(MOST_READ_FOR_A_BATCH)), ("mug", views(10))]:
        entries(service, "POST", name, query + label, headers=BINARY, body=rows.tobytes())
    assert search(service, [thing(10)], service.key, gallery=name).json()["results"][0]["label"] == "mug"
    assert entries(service, "DELETE", name, "?label=many").json() == {"removed": MOST_READ_FOR_A_BATCH}
    assert len(entries(service, "GET", name).json()["entries"]) == 3


def test_an_enrolment_that_is_on_its_way_does_not_bring_an_erased_subject_back(service, name):
    rows, headers = (
        views(10).tobytes(),
        BINARY | {"Authorization": f"Bearer {service.token(subject=name, enroll=True)}"},
    )
    path = f"/v1/models/things/galleries/own/entries?extractor={service.things.extractor}&label=mug"
    backend = service.client().model("things")
    backend.enroll(views(11), label="cup", subject=name)
    with contextlib.closing(HTTPConnection("127.0.0.1", service.port)) as connection:
        connection.request("POST", path, rows[:4], headers | {"Content-Length": len(rows)})
        # By the end of a job, the server has checked the token and is waiting for the rest.
        assert backend.predict(thing(11), gallery="own", subject=name).label == "cup"
        service.client().erase_subject(name)
        connection.send(rows[4:])
        assert b"subject has been erased" in connection.getresponse().read()
    assert backend.entries(subject=name) == []
    assert backend.predict(thing(11), gallery="own", subject=name).label is None


def test_a_subject_at_its_limit_is_told_the_way_out(service):
    model = phone(service, enroll=True)
    model.enroll(strangers(1000), label="many")
    with pytest.raises(ServiceError, match="Forget some") as refusal:
        model.enroll(views(10), label="mug")
    assert (refusal.value.status, len(model.entries())) == (409, 1000)


@pytest.mark.parametrize(
    ("gallery", "changes", "words"),
    [
        ("own", {}, "say whose"),
        ("g", {"subject": "ann"}, "leave subject out"),
        ("-", {}, "cannot name a gallery"),
        ("g", {"label": None}, "exactly one of"),
        ("g", {"label": "x" * 257}, "label"),
        ("g", {"labels": ["a"]}, "exactly one of"),
        ("g", {"label": None, "labels": []}, "0 labels for 1 rows"),
        ("g", {"label": None, "labels": [""]}, "list of texts"),
        ("g", {"features": [[1.0]]}, f"makes {DIM}"),
        ("g", {"extractor": "0" * 64}, "no such extractor"),
    ],
)
def test_a_bad_enrolment_is_refused_with_its_cause(service, gallery, changes, words):
    body = {"extractor": service.things.extractor, "features": [thing(1).tolist()], "label": "x", **changes}
    answer = entries(service, "POST", gallery, json=body)
    assert answer.status == 422
    assert words in answer.json()["detail"]


def test_unclear_removals_and_searches_are_refused(service):
    for query in ("", "?label=", "?label=a&label=b", "?label=a&extractor=b", "?id=nonsense", f"?id={'f' * 26}"):
        assert entries(service, "DELETE", "g", query).status == 422, query
    for options in ({"label": "x"}, {"gallery": "g", "head": "known"}, {"gallery": "own"}):
        assert search(service, [thing(1)], service.key, **options).status == 422
    assert "--gallery" in service.submit(service.version, [[0] * 6], gallery="g").json()["detail"]


def test_the_command_fills_a_gallery_and_adds_nothing_the_second_time(service, tmp_path, name):
    np.savez(tmp_path / "data.npz", x=np.concatenate([views(10), views(11)]), item=["mug"] * 3 + ["cup"] * 3)
    words = ("gallery", "enroll", "things", tmp_path / "data.npz", "--label", "item", "--gallery", name, "--json")
    access = {"CUTLAYER_KEY": service.key, "CUTLAYER_PUBLISHER": service.publisher}
    backend = service.client().model("things")
    backend.enroll(views(10)[:1], label="mug", gallery=name)
    assert service.cli(*words, **access) == {"gallery": name, "labels": 2, "entries": 5, "repeats": 1}
    assert backend.predict(thing(11), gallery=name).label == "cup"


def test_the_command_enrols_labels_as_written_so_that_each_verifies_and_is_forgotten_alone(service, tmp_path, name):
    np.savez(tmp_path / "data.npz", x=np.concatenate([views(10), views(11)]), label=["aB3xQ"] * 3 + ["Ab3Xq"] * 3)
    access = {"CUTLAYER_KEY": service.key, "CUTLAYER_PUBLISHER": service.publisher}
    service.cli("gallery", "enroll", "things", tmp_path / "data.npz", "--gallery", name, "--json", **access)
    backend = service.client().model("things")
    assert [backend.verify(thing(each), label="aB3xQ", gallery=name).match for each in (10, 11)] == [True, False]
    assert backend.forget(label="Ab3Xq", gallery=name) == 3


def test_a_verification_is_true_only_if_it_matched(service):
    model = phone(service, enroll=True)
    model.enroll(views(10), label="mug")
    assert model.verify(thing(10), label="mug")
    assert not model.verify(thing(11), label="mug")
    assert not model.verify(thing(10), label="nobody")


def test_the_api_describes_an_enrolment_and_its_answer_under_their_own_names(service):
    schemas = service.call("GET", "/openapi.json").json()["components"]["schemas"]
    assert "features" in schemas["EnrollRequest"]["properties"]
    assert "ids" in schemas["Enrollment"]["properties"]
    assert "Multiple schemas" not in service.log.read_text()
