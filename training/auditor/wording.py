"""Phrases that the report's summary and its page share."""

from cutlayer.formats.features import FeatureSpec
from cutlayer.training.auditor.findings import Findings, Task
from cutlayer.training.tasks import metrics

_SAMPLE_NAMES = {"image": "photo", "audio": "recording", "text": "text", "window": "sensor window", "table": "row"}
_MOST_NAMED = 5


def sample_name(report: Findings) -> str:
    return _SAMPLE_NAMES.get(report.input, "input")


def answer_name(report: Findings) -> str | None:
    """What the floor's attacker knows. None where it knows nothing."""
    if report.floor_tasks:
        return "the right answer"
    return "the model's own answer" if report.floor_heads else None


def baseline(report: Findings) -> str:
    answer = answer_name(report)
    return f"{answer} alone" if answer else "a blind guess"


def count(number: float, noun: str) -> str:
    """As in "1 bit" and "2,048 bits"."""
    digits = f"{number:,.1f}".removesuffix(".0")
    return f"{digits} {noun}" if digits == "1" else f"{digits} {noun}s"


def describe_features(spec: FeatureSpec) -> str:
    if spec.levels:
        return f"{count(spec.dim, 'whole number')} from 0 to {spec.levels - 1}"
    return count(spec.dim, "decimal number")


def describe_scores(name: str, task: Task) -> list[str]:
    """The lines that say how well a head does."""
    if not task.metrics:
        return [f"{task.column or name}: {task.accuracy:.1%} accurate ({task.balanced_accuracy:.1%} balanced)"]
    # Each tag's figure is on the page. A number's error is in its own unit, and so says more than the overall figure.
    shown = task.metrics[: 1 + _MOST_NAMED] if task.output == "numbers" else task.metrics[:1]
    return [f"{metric.of or task.column or name}: {metrics.describe(metric)}" for metric in shown]


def listed(names: list[str]) -> str:
    """As in '"a", "b" and "c"'. A long list is cut short."""
    parts = [f'"{name}"' for name in names[:_MOST_NAMED]]
    if len(names) > _MOST_NAMED:
        parts.append(f"{len(names) - _MOST_NAMED:,} more")
    return parts[0] if len(parts) == 1 else f"{', '.join(parts[:-1])} and {parts[-1]}"
