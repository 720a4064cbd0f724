"""Prometheus metrics and pool depths. They are read from Redis, so every web process reports the whole service."""

from collections import Counter
from collections.abc import Iterator

from flask import Response
from flask_smorest import Blueprint
from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric

from cutlayer.app.auth import server_caller
from cutlayer.app.messages import answer, content, route
from cutlayer.app.runtime.state import State, state
from cutlayer.service.ops import histograms, request_counts
from cutlayer.service.ops.status import ServiceStatus
from cutlayer.service.queue.jobs import Depth
from cutlayer.service.queue.shortages import Cause, Resource, Scope
from cutlayer.service.queue.worker_reports import WorkerReports

routes = Blueprint("metrics", __name__)


class Collector:
    def __init__(self, shared: State) -> None:
        self.shared = shared
        self.status = ServiceStatus.read(shared.client, shared.settings)
        self.reports = WorkerReports(shared.client)

    def collect(self) -> Iterator[Metric]:
        yield from self._gauges()
        yield from self._ledger()
        yield from self._counters()
        yield from self._requests()
        counts = self.reports.measures()
        for name, (text, _) in histograms.HISTOGRAMS.items():
            histogram = HistogramMetricFamily(f"cutlayer_{name}", text, labels=["pool"])
            for pool in self.status.pools:
                histogram.add_metric([pool], *histograms.histogram(counts, name, pool))
            yield histogram

    def _gauges(self) -> Iterator[Metric]:
        status = self.status
        for name, field, text in [
            ("jobs_unfinished", "unfinished", "Jobs that are queued or running."),
            ("oldest_job_seconds", "oldest_seconds", "The age of the oldest unfinished job."),
            ("workers", "workers", "Workers that serve the pool."),
        ]:
            gauge = GaugeMetricFamily(f"cutlayer_{name}", text, labels=["pool"])
            for pool, figures in status.pools.items():
                gauge.add_metric([pool], getattr(figures, field))
            yield gauge
        for name, value, text in [
            ("redis_faults", len(status.durability.faults(self.shared.settings)), "Ways in which Redis can lose jobs."),
            ("room_bytes", status.least_room_bytes or 0, "Memory or disk left for new jobs, whichever is less."),
            ("broken_heads", sum(len(worker.broken) for worker in status.workers), "Heads that will not load."),
            ("webhooks_pending", status.webhooks.pending, "Deliveries that are due or waiting for a retry."),
            ("webhooks_failed", status.webhooks.failed, "Deliveries that were given up, and can be replayed."),
            ("webhooks_overdue_seconds", status.webhooks.overdue_seconds, "How long a due delivery has waited."),
        ]:
            yield GaugeMetricFamily(f"cutlayer_{name}", text, value)

    def _ledger(self) -> Iterator[Metric]:
        if not (ledger := self.status.ledger):
            return
        for name, value, text in [
            ("up", int(ledger.bytes is not None), "Whether a mover runs and reaches the database."),
            ("waiting", ledger.waiting, "Ended jobs and webhooks that wait in Redis to be moved."),
            ("lag_seconds", ledger.oldest_seconds, "How long the oldest of those has waited."),
            ("bytes", ledger.bytes, "What ended jobs and webhooks take in the ledger."),
            ("room_bytes", ledger.room_bytes, "What is left there for more."),
        ]:
            if value is not None:
                yield GaugeMetricFamily(f"cutlayer_ledger_{name}", text, value)

    def _counters(self) -> Iterator[Metric]:
        ended = CounterMetricFamily("cutlayer_jobs_ended", "Jobs that have ended.", labels=["model", "status"])
        # Summed over versions, which would add series without end.
        totals: Counter[tuple[str, str]] = Counter()
        for (model, _), counts in self.shared.jobs.totals().items():
            totals.update({(model, status): count for status, count in counts.items() if status != "last"})
        for labels, count in sorted(totals.items()):
            ended.add_metric(labels, count)
        yield ended
        events = self.reports.events()
        attempts = CounterMetricFamily("cutlayer_webhook_attempts", "Attempts, by their outcome.", labels=["outcome"])
        for outcome in ("delivered", "pending", "failed"):
            attempts.add_metric([outcome], events.get(f"webhook_{outcome}", 0))
        yield attempts
        limited = CounterMetricFamily("cutlayer_limit_refusals", "Requests that a limit refused.", labels=["cause"])
        # Every cause starts at 0, or else Prometheus would see no increase in its first refusals.
        for cause in (Cause(scope, resource) for scope in Scope for resource in Resource):
            limited.add_metric([str(cause)], events.get(f"refused:{cause}", 0))
        yield limited
        expired = events.get("leases_expired", 0)
        yield CounterMetricFamily("cutlayer_leases_expired", "Batches whose worker fell silent.", expired)

    def _requests(self) -> Iterator[Metric]:
        totals = request_counts.read(self.shared.client)
        requests = CounterMetricFamily("cutlayer_requests", "Answered requests.", labels=["method", "route", "status"])
        for labels, count in sorted(totals.by_status.items()):
            requests.add_metric(labels, count)
        yield requests
        latency = HistogramMetricFamily(
            "cutlayer_request_seconds",
            "The time until an answer began. With `wait`, the caller asked to be held until its job ended.",
            labels=["method", "route", "wait"],
        )
        for labels, times in sorted(totals.latencies.items()):
            latency.add_metric(labels, histograms.cumulative(request_counts.BOUNDS, times.buckets), times.seconds)
        yield latency
        refusals = CounterMetricFamily("cutlayer_refusals", "Answers of 400 and above, by problem.", labels=["type"])
        for kind, count in sorted(totals.refusals.items()):
            refusals.add_metric([kind], count)
        yield refusals


@route(routes, "GET", "/metrics", {200: content({"type": "string"}, "text/plain")}, (403,))
def metrics() -> Response:
    """Prometheus metrics"""
    server_caller()
    text = generate_latest(Collector(state()))
    return Response(text, content_type="text/plain; version=0.0.4; charset=utf-8")


@route(routes, "GET", "/v1/pools/<name>", {200: content(Depth)}, (403, 404))
def pool_depth(name: str) -> Response:
    """A pool's demand, its unfinished jobs and the oldest one's age, for an autoscaler"""
    server_caller()
    # A pool may be deployed before its first model is published.
    return answer(state().jobs.depths().get(name, Depth(0, 0)))
