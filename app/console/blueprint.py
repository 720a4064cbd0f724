"""Puts the console together."""

import redis
from flask import Blueprint, Flask, render_template
from werkzeug.exceptions import HTTPException

from cutlayer.app.console import access, jobs, models, overview, usage, webhooks, wording
from cutlayer.app.problems import Problem
from cutlayer.app.runtime.state import State, state
from cutlayer.errors import CutlayerError
from cutlayer.service.ledger.errors import LedgerNeeded
from cutlayer.service.ops import checks
from cutlayer.service.ops.history import SAMPLE_SECONDS, History
from cutlayer.service.registry.sign_ins import SignIns

console = Blueprint("console", __name__, url_prefix="/console", template_folder="templates", static_folder="static")
console.before_request(access.guard)
console.after_request(access.protect)
console.context_processor(lambda: {"href": access.href})
for module in (access, overview, models, jobs, webhooks, usage):
    console.register_blueprint(module.routes)


@console.errorhandler(redis.RedisError)
def _redis_failed(error: redis.RedisError) -> tuple[str, int]:
    return render_template("message.html", title="Redis failed", text=checks.explain(error, state().settings)), 503


@console.errorhandler(CutlayerError)
def _refused(error: CutlayerError) -> tuple[str, int]:
    status = error.status if isinstance(error, Problem) else 501 if isinstance(error, LedgerNeeded) else 503
    return render_template("message.html", title="This page cannot be shown", text=str(error)), status


@console.errorhandler(HTTPException)
def _http_error(error: HTTPException) -> tuple[str, int]:
    return render_template("message.html", title=error.name, text=error.description), error.code or 500


def install(app: Flask, shared: State) -> None:
    app.extensions["cutlayer.sign_ins"] = sign_ins = SignIns(shared.settings)
    app.extensions["cutlayer.history"] = history = History(shared.jobs)
    app.jinja_env.filters.update(wording.FILTERS)
    app.jinja_env.trim_blocks = app.jinja_env.lstrip_blocks = True
    app.register_blueprint(console)

    def follow_revocations() -> None:
        sign_ins.follow_revocations(shared.client)

    # Also while the console is off: whoever turns it on during a fault wants to see how that began.
    shared.every(SAMPLE_SECONDS, history.record)
    if shared.settings.redis_url:
        shared.every(1, follow_revocations)
