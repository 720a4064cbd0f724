"""Webhook deliveries: their attempts, and replay."""

from flask import Response, request
from flask_smorest import Blueprint

from cutlayer.app.auth import Caller, server_caller
from cutlayer.app.job_access import require_readable
from cutlayer.app.messages import answer, content, load, route
from cutlayer.app.problems import Problem
from cutlayer.app.responses import DeliveryList
from cutlayer.app.runtime.state import state
from cutlayer.app.schemas import DeliveryQuerySchema
from cutlayer.service.ledger import erasures
from cutlayer.service.webhooks.deliveries import Delivery, delivery_of

routes = Blueprint("deliveries", __name__, url_prefix="/v1")
_query = DeliveryQuerySchema()


def _find(who: Caller, name: str) -> Delivery:
    if found := state().kept_jobs.delivery(who.key.id, name):
        return found
    raise Problem("not-found", "There is no such delivery for this key. A job has one once it ends, if it has a URL.")


@route(
    routes,
    "GET",
    "/deliveries",
    {200: content(DeliveryList)},
    (403, 422),
    parameters=[{"in": "query", "schema": _query}],
)
def list_deliveries() -> Response:
    """List the key's failed or pending deliveries, newest first"""
    who = server_caller()
    return answer(DeliveryList(state().deliveries.listing(who.key.id, **load(_query, request.args.to_dict()))))


@route(routes, "GET", "/deliveries/<delivery_id>", {200: content(Delivery)}, (403, 404))
def get_delivery(delivery_id: str) -> Response:
    """Get a delivery by its webhook-id"""
    return answer(_find(server_caller(), delivery_id))


@route(routes, "DELETE", "/deliveries/<delivery_id>", {204: {}}, (403, 404))
def erase_delivery(delivery_id: str) -> Response:
    """Erase a delivery and its copy of the job, also once the job itself has expired"""
    shared = state()
    shared.deliveries.erase(_find(server_caller(), delivery_id).id)
    if ledger := shared.kept_jobs.ledger_to_erase_from():
        ledger.write(erasures.erase_delivery, delivery_id)
    return Response(status=204)


@route(routes, "GET", "/jobs/<job_id>/delivery", {200: content(Delivery)}, (403, 404))
def get_job_delivery(job_id: str) -> Response:
    """Get a job's delivery"""
    who = server_caller()
    job = require_readable(who, state().job_waiter.read(job_id))
    return answer(_find(who, delivery_of(job)))


@route(routes, "POST", "/deliveries/<delivery_id>/replay", {202: content(Delivery)}, (403, 404, 409))
def replay_delivery(delivery_id: str) -> Response:
    """Send a failed or pending delivery now"""
    who = server_caller()
    if _find(who, delivery_id).status == "delivered":
        raise Problem("already-delivered", "The receiver has accepted this delivery. Read the job instead.")
    state().deliveries.replay(delivery_id)
    return answer(_find(who, delivery_id), 202)
