"""A live gallery's entries: enrol, list and forget. A search is a job."""

from typing import Any
from urllib.parse import parse_qsl

from flask import Response, request
from flask_smorest import Blueprint
from sqlalchemy import Connection

from cutlayer.app.auth import Caller, caller
from cutlayer.app.gallery_access import place_to_change, require_live_galleries
from cutlayer.app.gallery_schemas import EnrollOptionsSchema, EnrollRequestSchema, ForgetSchema, ListSchema
from cutlayer.app.messages import answer, content, load, route
from cutlayer.app.problems import Problem
from cutlayer.app.routes import models
from cutlayer.app.runtime.state import state
from cutlayer.app.submission import idempotency_key, read_rows, retirement, version_for
from cutlayer.formats.features import FeatureSpec
from cutlayer.formats.galleries import MAX_ENROLLED_ROWS, Enrollment, EntryList, Removal
from cutlayer.service.ledger import erasures
from cutlayer.service.ledger.galleries import enrolling, forgetting, reading
from cutlayer.service.ledger.galleries.enrolling import NewEntries, NewEntry
from cutlayer.service.ledger.galleries.names import EntryId
from cutlayer.service.redis import keyspace
from cutlayer.service.settings import Settings

routes = Blueprint("galleries", __name__, url_prefix="/v1")
_enroll_request, _enroll_options = EnrollRequestSchema(), EnrollOptionsSchema()
_list, _forget = ListSchema(), ForgetSchema()

ENTRIES = "/models/<name>/galleries/<gallery>/entries"
PURPOSE = "A live gallery"
ENROLL_PARAMETERS = [
    {"in": "header", "name": "Idempotency-Key", "schema": {"type": "string", "minLength": 1, "maxLength": 255}},
    *(
        {"in": "query", "name": name, "schema": {"type": "string"}, "description": "As in JSON, for a binary body."}
        for name in _enroll_options.fields
    ),
]
ENROLL_BODY = {
    "required": True,
    "content": {
        "application/json": {"schema": EnrollRequestSchema},
        "application/octet-stream": {"schema": {"type": "string", "format": "binary"}},
    },
}


@route(
    routes,
    "POST",
    ENTRIES,
    {201: content(Enrollment)},
    (400, 403, 404, 408, 409, 410, 411, 413, 415, 422, 501),
    parameters=ENROLL_PARAMETERS,
    requestBody=ENROLL_BODY,
)
def enroll(name: str, gallery: str) -> Response:
    """Enrol rows of features"""
    who, shared = caller(), state()
    model = models.find(shared, who, name)
    options, features = read_rows(shared, who, request.environ, _enroll_request, _query_options)
    place = place_to_change(who, name, gallery, options)
    version = version_for(model, options["extractor"])
    require_live_galleries(shared, version)
    if version.retired:
        raise retirement(model)
    entries = _entries(version.features, features, options)
    _require_disk_room(sum(len(label) + len(row) for label, row in entries))
    new = NewEntries(place, version.extractor, entries, options["distinct"], idempotency_key(request.environ))
    ids = shared.require_ledger(PURPOSE).write(_store, who, new, shared.settings)
    return answer(Enrollment(list(map(str, ids))), 201)


@route(
    routes,
    "GET",
    ENTRIES,
    {200: content(EntryList)},
    (403, 404, 422, 501),
    parameters=[{"in": "query", "schema": _list}],
)
def list_entries(name: str, gallery: str) -> Response:
    """List a gallery's entries, in pages"""
    who, shared = caller(), state()
    models.find(shared, who, name)
    asked = load(_list, request.args.to_dict())
    place = place_to_change(who, name, gallery, asked)
    after = EntryId.parse(asked["after"]) if "after" in asked else None
    ledger = shared.require_ledger(PURPOSE)
    return answer(ledger.read(reading.list_entries, place, asked.get("label"), after, asked["limit"]))


@route(
    routes,
    "DELETE",
    ENTRIES,
    {200: content(Removal)},
    (403, 404, 422, 501),
    parameters=[{"in": "query", "schema": _forget}],
)
def forget(name: str, gallery: str) -> Response:
    """Remove entries by label, by id or by extractor"""
    who, shared = caller(), state()
    models.find(shared, who, name)
    # Only one would be removed, and the caller would take them all for gone.
    if any(len(values) > 1 for values in request.args.listvalues()):
        raise Problem("invalid", "An option is repeated. Send one request for each label or id.")
    asked = load(_forget, request.args.to_dict())
    place = place_to_change(who, name, gallery, asked)
    entry_id = EntryId.parse(asked["id"]) if "id" in asked else None
    choice = forgetting.Choice(asked.get("label"), entry_id, asked.get("extractor"))
    total = 0
    while True:
        removed = shared.require_ledger(PURPOSE).write(forgetting.forget, place, choice)
        total += removed
        if removed < forgetting.MOST_AT_ONCE:
            return answer(Removal(total))


def _query_options(query: str) -> dict[str, Any]:
    # The web server reports a chunked body that was cut off as a whole one, and bare rows have no end mark.
    if not request.environ.get("CONTENT_LENGTH"):
        raise Problem("length-required", "An enrolment with a binary body needs Content-Length.")
    return load(_enroll_options, dict(parse_qsl(query, keep_blank_values=True)))


def _entries(spec: FeatureSpec, features: Any, options: dict[str, Any]) -> list[NewEntry]:
    data = features if isinstance(features, bytes) else spec.encode(features)
    count, size = spec.check(data), spec.row_bytes
    if count > MAX_ENROLLED_ROWS:
        raise Problem("invalid", f"An enrolment may hold {MAX_ENROLLED_ROWS} rows, and this one has {count}. Split it.")
    labels = [options["label"]] * count if options.get("label") else options["labels"]
    if len(labels) != count:
        raise Problem("invalid", f"There are {len(labels)} labels for {count} rows. Give one for each, or one label.")
    return [NewEntry(label.encode(), data[row * size : (row + 1) * size]) for row, label in enumerate(labels)]


def _require_disk_room(size: int) -> None:
    room = state().client.get(keyspace.DISK_ROOM)
    if room is not None and int(room) < size:
        raise Problem("full", "The server's disk is nearly full, so it takes no new entries. Try again shortly.")


def _store(connection: Connection, who: Caller, new: NewEntries, settings: Settings) -> list[EntryId]:
    # The token was checked before its body was read, and its subject may have been erased since.
    if who.grant and erasures.is_erased_since(connection, who.key.id, who.grant.subject, who.grant.last_erasure):
        raise Problem("unauthorized", "This token's subject has been erased.")
    try:
        return enrolling.enroll(connection, new, settings)
    except enrolling.GalleryFull as error:
        raise Problem("gallery-full", str(error)) from None
    except enrolling.KeyReused as error:
        raise Problem("idempotency-conflict", str(error)) from None
