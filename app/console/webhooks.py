"""The page of failed and pending webhooks, which can send them again."""

from flask import Blueprint, redirect, render_template, request
from flask.typing import ResponseReturnValue

from cutlayer.app.console.access import href, log_action
from cutlayer.app.runtime.state import state
from cutlayer.service.registry.api_keys import Keys

routes = Blueprint("webhooks", __name__)

PAGE_LENGTH = 25
REPLAY_STEP = 1000


@routes.get("/webhooks")
def page() -> str:
    """One key's deliveries at a time, since a key is one backend."""
    shared = state()
    status = "pending" if request.args.get("status") == "pending" else "failed"
    keys = Keys(shared.client).all()
    counts = shared.deliveries.counts([key.id for key in keys], status)
    having = {key.id: (key, count) for key, count in zip(keys, counts, strict=True) if count}
    key, count = having.get(request.args.get("key", "")) or next(iter(having.values()), (None, 0))
    offset = min(max(request.args.get("offset", 0, type=int), 0), max(count - 1, 0))
    return render_template(
        "webhooks.html",
        status=status,
        having=having.values(),
        key=key,
        count=count,
        deliveries=shared.deliveries.listing(key.id, status, PAGE_LENGTH, offset) if key else [],
        offset=offset,
        page_length=PAGE_LENGTH,
        replayed=request.args.get("replayed", type=int),
    )


@routes.post("/webhooks/replay")
def replay() -> ResponseReturnValue:
    """Replay the delivery that the form names, or else all that have failed for its key."""
    deliveries, key_id = state().deliveries, request.form["key"]
    names = request.form.getlist("delivery") or deliveries.names(key_id, "failed")
    # Each step is short, so that jobs go on meanwhile.
    steps = (names[start : start + REPLAY_STEP] for start in range(0, len(names), REPLAY_STEP))
    replayed = sum(sum(deliveries.replay_many(step)) for step in steps)
    log_action("replayed", key=key_id[:10], count=replayed)
    return redirect(href("webhooks.page", key=key_id, replayed=replayed), 303)
