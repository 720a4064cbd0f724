"""The pages of models: their versions, and what each one's audit found."""

from collections import Counter

from flask import Blueprint, render_template

from cutlayer.app.problems import Problem
from cutlayer.app.runtime.state import state
from cutlayer.service.registry.models import Model, Models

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
    model: Model | None = Models(shared.client).get(name)
    if model is None:
        raise Problem("not-found", f'There is no model "{name}".')
    totals = shared.jobs.totals()
    ended = {version.number: Counter(totals.get((name, version.number), {})) for version in model.versions}
    return render_template("model.html", model=model, ended=ended, states=_states(model))


def _states(model: Model) -> dict[int, str]:
    states = {version.number: "retired" if version.retired else "replaced" for version in model.versions}
    return states | {version.number: "serving" for version in model.routes.values()} | {model.current.number: "current"}
