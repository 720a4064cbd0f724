"""The page of usage: by key, and for one key by model and by day."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from datetime import UTC, datetime, timedelta

from flask import Blueprint, render_template, request

from cutlayer.app.runtime.state import state
from cutlayer.service.ledger import usage
from cutlayer.service.registry.api_keys import Keys

routes = Blueprint("usage", __name__)

SPANS = {1: "Today", 7: "7 days", 30: "30 days"}


@routes.get("/usage")
def page() -> str:
    shared = state()
    days = request.args.get("days", type=int)
    days = days if days in SPANS else 30
    keys = {key.id: key for key in Keys(shared.client).all()}
    key = keys.get(request.args.get("key", ""))
    today = datetime.now(UTC).date()
    rows = shared.require_ledger("Usage").read(usage.read, today - timedelta(days - 1), today, key.id if key else None)
    if key:
        tables = {
            "Model": _busiest_first(_summed(rows, lambda row: row.model)),
            "Day": _summed(reversed(rows), lambda row: row.day.isoformat()),
        }
    else:
        tables = {"Key": _busiest_first(_summed(rows, lambda row: row.key))}
    return render_template("usage.html", tables=tables, keys=keys, key=key, spans=SPANS, days=days)


def _summed(rows: Iterable[usage.Usage], group_of: Callable[[usage.Usage], str]) -> dict[str, Counter[str]]:
    sums: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for row in rows:
        sums[group_of(row)].update({name: getattr(row, name) for name in usage.COUNTS})
    return sums


def _busiest_first(sums: dict[str, Counter[str]]) -> dict[str, Counter[str]]:
    return dict(sorted(sums.items(), key=lambda item: -item[1]["jobs"]))
