"""The pages of models: their versions, what each one's audit found, and how each has done in service."""

from collections import Counter

from flask import Blueprint, render_template

from cutlayer.app.problems import Problem
from cutlayer.app.runtime.state import state
from cutlayer.service.ledger.errors import LedgerNeeded, LedgerUnavailable
from cutlayer.service.ops import comparison
from cutlayer.service.registry.models import Models

routes = Blueprint("models", __name__)


@routes.get("/models")
def index() -> str:
    shared = state()
    ended: dict[str, Counter[str]] = {}
    for (name, _), counts in shared.jobs.totals().items():
        ended.setdefault(name, Counter()).update(counts)
    return render_template("models.html", models=Models(shared.client).all(), ended=ended)


@routes.get("/models/<name>")
def page(name: str) -> str:
    shared = state()
    model = Models(shared.client).get(name)
    if model is None:
        raise Problem("not-found", f'There is no model "{name}".')
    totals = shared.jobs.totals()
    ended = {version.number: Counter(totals.get((name, version.number), {})) for version in model.versions}
    standings, why_not_compared = [], None
    try:
        ledger = shared.require_ledger("Comparing versions")
        standings = ledger.read(comparison.compare, model, comparison.read_baselines(shared.client, model))
    except (LedgerNeeded, LedgerUnavailable) as error:
        why_not_compared = str(error)
    return render_template(
        "model.html",
        model=model,
        ended=ended,
        standings=standings,
        why_not_compared=why_not_compared,
        days=comparison.DEFAULT_DAYS,
        describe_drift=comparison.describe_drift,
    )
