"""Subjects: one call erases all that the service holds about one."""

from flask import Response
from flask_smorest import Blueprint
from werkzeug.routing import BaseConverter

from cutlayer.app.auth import server_caller
from cutlayer.app.messages import load, route
from cutlayer.app.runtime.state import state
from cutlayer.app.schemas import SubjectSchema
from cutlayer.service.ledger import erasures

routes = Blueprint("subjects", __name__, url_prefix="/v1")
_subject = SubjectSchema()


class AnyText(BaseConverter):
    """A subject may hold slashes and line breaks."""

    regex = r"[\s\S]+"
    part_isolating = False


@route(routes, "DELETE", "/subjects/<text:subject>", {204: {}}, (403, 422))
def erase_subject(subject: str) -> Response:
    """Erase a subject: its tokens, jobs, results, webhooks and all else"""
    key, shared = server_caller().key.id, state()
    load(_subject, {"subject": subject})
    # Each step can be repeated, so a caller who gets 503 calls again. The tokens go first, so that nothing new arrives.
    erased = shared.subjects.revoke_tokens(key, subject)
    shared.last_erasures.clear()
    if ledger := shared.ledger:
        ledger.write(erasures.record, key, subject, erased)
        ledger.ledger.ask_for_scrub()
    for job_ids in shared.subjects.erase_jobs(key, subject):
        if ledger:
            ledger.write(erasures.tell_features, job_ids)
    shared.subjects.erase_deliveries(key, subject)
    if ledger := shared.kept_jobs.ledger_to_erase_from():
        while not ledger.write(erasures.erase_some, key, subject):
            pass
    return Response(status=204)
