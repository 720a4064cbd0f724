"""The report in plain words, for the top of its page and for the command line."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import msgspec

from cutlayer.training.auditor import reconstruction, verdict, wording
from cutlayer.training.auditor.findings import Findings, Leak, StandingFail
from cutlayer.training.auditor.wording import count, describe_features, listed, sample_name
from cutlayer.training.options import LIMIT
from cutlayer.training.tasks import metrics

_MUCH_UNJUDGED = 0.2
# The label can leave very little of a column unknown, and rebuilding most of that little is no news.
_NOTABLE_GAIN = 0.2


@dataclass(frozen=True)
class Summary:
    """Whole sentences, which may quote names from the user's data."""

    headline: str
    sent: list[str]
    learned: list[str]
    warnings: list[str]
    advice: list[str]


def plain_words(report: dict[str, Any]) -> list[str]:
    """The lines to print for a report as `train` and `audit` return it. The last gives the verdict."""
    findings = msgspec.convert(report, Findings)
    summary = summarize(findings)
    lines = [line for name, task in findings.tasks.items() for line in wording.describe_scores(name, task)]
    lines.append(f"Bundle: {findings.bundle.bytes / 1000:,.0f} kB.")
    sections = {
        "What leaves the phone": summary.sent,
        "What an attacker learned": summary.learned,
        "Warnings": summary.warnings,
        "Notes": findings.notes,
        "What to do": summary.advice,
    }
    for title, sentences in sections.items():
        if sentences:
            lines += [f"{title}:", *(f"  {sentence}" for sentence in sentences)]
    return [*lines, f"Verdict: {findings.verdict}. {summary.headline}"]


def summarize(report: Findings) -> Summary:
    return Summary(
        _headline(report), _sent(report), list(_learned(report)), list(_warnings(report)), list(_advice(report))
    )


def _with_verdict(report: Findings, wanted: str) -> list[str]:
    return [name for name, leak in report.private.items() if leak.verdict == wanted]


def _task_names(report: Findings) -> dict[str, str]:
    """Each head's task by its column, where it was scored, since a packaged head's own name says nothing."""
    columns = {name: task.column for name, task in report.tasks.items() if task.column}
    return {name: name for name in report.heads} | columns


def _unjudged_share(report: Findings, leak: Leak) -> float:
    """The share of the samples whose value is blank or too rare to judge."""
    return (leak.blank + leak.rare) / max(1, report.samples.attacked)


def _is_probably_rebuilt(report: Findings) -> bool:
    return report.reconstruction is not None and report.reconstruction.is_probably_over_limit


def _is_rebuilt(report: Findings) -> bool:
    rebuilt_now = report.reconstruction is not None and report.reconstruction.verdict == "fail"
    return rebuilt_now or any(fail.label is None for fail in report.standing_fails)


def _headline(report: Findings) -> str:
    if report.verdict == "fail":
        exposed = []
        if _is_rebuilt(report):
            exposed.append(f"most of each {sample_name(report)}")
        if failed := _with_verdict(report, "fail"):
            exposed.append(listed(failed))
        return f"What the phone sends gives away {', as well as '.join(exposed)}."
    if report.verdict == "pass":
        sentences = [f"No attacker learned more than the limit allows about {listed(list(report.private))}."]
        for name, leak in report.private.items():
            if (share := _unjudged_share(report, leak)) >= _MUCH_UNJUDGED:
                sentences.append(f'That leaves out {share:.0%} of the samples, where "{name}" is blank or too rare.')
        return " ".join(sentences)
    if report.verdict == "inconclusive" and _is_probably_rebuilt(report):
        return f"Most of each {sample_name(report)} can probably be rebuilt, though the data could not prove it."
    if report.verdict == "inconclusive":
        unsettled = listed(_with_verdict(report, "inconclusive"))
        return f"The data could not show whether the features hide {unsettled}. This is not a pass."
    return "No secret was named, so none was tested. This is not a pass."


def _sent(report: Findings) -> list[str]:
    thing = sample_name(report)
    sentences = [
        f"For each {thing}, the phone sends {describe_features(report.features)}: "
        f"{count(report.bits, 'bit')} in all, called the features."
    ]
    if _is_rebuilt(report):
        sentences.append(f"Treat that as sending the {thing} itself, since most of it can be rebuilt from them.")
    sentences.append(
        f"From the features the server works out its answer for {listed(list(_task_names(report).values()))}."
    )
    return sentences


def _learned(report: Findings) -> Iterator[str]:
    """Every fail, and then the worst of the rest."""
    rebuilt_now = report.reconstruction is not None and report.reconstruction.verdict == "fail"
    if rebuilt_now:
        yield describe_rebuilding(report)
    yield from (_describe_earlier_fail(fail, "that fail stands") for fail in report.standing_fails)
    for name, leak in report.private.items():
        if leak.verdict == "fail" and leak.decided_by != "history":
            quartile = " It is a number, so what was guessed is the quarter that it falls in." if leak.quartiles else ""
            yield _with_name(name, leak.reason) + quartile
    attacked = {
        name: leak for name, leak in report.private.items() if leak.verdict != "fail" and leak.attack is not None
    }
    if attacked:
        worst = max(attacked, key=lambda name: attacked[name].excess or 0)
        yield _describe_guess(report, worst, attacked[worst])
        if others := [name for name in attacked if name != worst]:
            yield f"On average the attackers gained no more than that on {listed(others)}."
    if untried := [name for name, leak in report.private.items() if leak.attack is None]:
        yield f"No attacker could be tried on {listed(untried)} with this data."
    if not rebuilt_now:
        yield describe_rebuilding(report)
        # The values of a vector have only numbers for names, which give a reviewer nothing to weigh as a warning.
        if report.input != "table" and (columns := _rebuilt_columns(report)):
            yield f"That includes most of {listed(columns)}, counting each input's numbers from 1."


def _rebuilt_columns(report: Findings) -> list[str]:
    return [
        column.name
        for column in (report.reconstruction.columns if report.reconstruction else [])
        if column.share > reconstruction.LIMIT and column.attack - column.floor > _NOTABLE_GAIN
    ]


def _with_name(name: str, reason: str) -> str:
    return reason if f'"{name}"' in reason else f'"{name}": {reason}'


def _describe_earlier_fail(fail: StandingFail, outcome: str) -> str:
    audit = f"The audit of {fail.date[:10]} on {fail.data}" if fail.date else "An earlier audit"
    reason = fail.reason if fail.label is None else _with_name(fail.label, fail.reason)
    return f"{audit} failed, and {outcome}. {reason}"


def _describe_guess(report: Findings, name: str, leak: Leak) -> str:
    guessed = f'the quarter that "{name}" falls in' if leak.quartiles else f'"{name}"'
    grouping = f" {leak.grouping}" if leak.grouping else ""
    return (
        f"From the features, the best attacker guessed {guessed} correctly {leak.attack:.1%} of the time, "
        f"against {leak.floor:.1%} from {wording.baseline(report)}.{grouping}"
    )


def describe_rebuilding(report: Findings) -> str:
    thing, rebuilt = sample_name(report), report.reconstruction
    if rebuilt is None:
        return f"No attacker tried to rebuild the {thing}: the samples were too few, or from too few sources."
    answer = wording.answer_name(report)
    beyond = f", beyond what {answer} already tells" if answer else ""
    return (
        f"The best attacker rebuilt {rebuilt.share:.0%} of the detail in each {thing}{beyond}. "
        f"More than {reconstruction.LIMIT:.0%} fails."
    )


def _warnings(report: Findings) -> Iterator[str]:
    for name, task in report.tasks.items():
        if task.metrics and not task.beats_guess:
            score = metrics.describe(task.metrics[0])
            yield f'The model is no better than a guess at "{task.column or name}": {score}.'
        elif not task.beats_guess:
            yield (
                f'The model is no better than a guess at "{task.column or name}". '
                f"It is right {task.accuracy:.1%} of the time, "
                f"and always giving the commonest answer would be right {task.commonest:.1%} of the time."
            )
    for name, leak in report.private.items():
        yield from _leak_warnings(name, leak, wording.baseline(report))
    if report.reconstruction and report.reconstruction.verdict != "fail":
        if report.reconstruction.floor > reconstruction.LIMIT:
            yield (
                f"The answer itself gives away most of each {sample_name(report)}: "
                f"{report.reconstruction.floor:.0%} is rebuilt from {wording.baseline(report)}."
            )
        yield from _rebuilding_warnings(sample_name(report), report.reconstruction)
        if report.input == "table" and (columns := _rebuilt_columns(report)):
            yield f"The server can mostly rebuild {listed(columns)}. Name any that must stay secret with `--private`."
    for fail in report.cleared_fails:
        yield _describe_earlier_fail(fail, "a larger audit has since cleared that fail")
    if report.limit_points > LIMIT:
        yield (
            f"This audit let an attacker gain {count(report.limit_points, 'percentage point')} on a secret. "
            f"The usual limit is {LIMIT:g}."
        )


def _rebuilding_warnings(thing: str, rebuilt: reconstruction.Reconstruction) -> Iterator[str]:
    if rebuilt.verdict == "inconclusive":
        low, high = rebuilt.interval
        yield f"The part that can be rebuilt may be over the limit: it lies between {low:.0%} and {high:.0%}."
    elif rebuilt.share > reconstruction.LIMIT / 2:
        yield f"Much of each {thing} can be rebuilt, although {rebuilt.share:.0%} is within the limit."
    if "convolutional decoder" in rebuilt.attackers and "optimiser" not in rebuilt.attackers:
        yield (
            "The extractor is too large or too unusual for the attacker that works backwards through it. "
            f"Someone with more time could rebuild more of each {thing}."
        )


def _leak_warnings(name: str, leak: Leak, baseline: str) -> Iterator[str]:
    if leak.answer_reveals:
        yield (
            f'The answer itself gives "{name}" away: it is guessed {leak.floor:.1%} of the time from {baseline}. '
            "The server learns the answer, so no choice of features can hide that."
        )
    failing_sizes = [size for size, score in leak.pooled.items() if score.verdict == "fail"]
    if failing_sizes and leak.verdict != "fail":
        size = min(failing_sizes, key=int)
        score = leak.pooled[size]
        yield (
            f'Many samples leak what one does not. With {size} from one source, "{name}" is guessed '
            f"{score.attack:.1%} of the time, against {score.floor:.1%} without the features."
        )
    if leak.blank > leak.samples / 4:
        yield f'"{name}" is blank in {count(leak.blank, "sample")}, so only {leak.samples:,} were attacked.'
    if leak.too_rare and leak.attack is not None:
        covered = f" They cover {count(leak.rare, 'sample')}."
        yield f'Some values of "{name}" are too rare to judge: {listed(leak.too_rare)}.{covered}'


def _advice(report: Findings) -> Iterator[str]:
    if report.verdict == "fail":
        yield "Do not approve this release as it is."
        if report.cut is not None:
            yield "A shallow cut keeps most of its input. Cut again with `--hide`, or at a deeper place with `--at`."
        elif report.training is not None:
            yield "Train again with fewer `--bits`, and name each secret with `--private`."
        else:
            yield "Make the extractor send less, or let `cutlayer train` make one that sends only what the task needs."
        if report.standing_fails:
            yield "An earlier fail is cleared only by a larger audit that includes its data and passes at its limit."
            yield "That data must keep its right answers, and must no longer fail by itself."
        yield "If the leak is acceptable, `cutlayer publish --accept-leak` ships the release, signed as failed."
    elif report.verdict == "inconclusive":
        yield from _inconclusive_advice(report)
    elif report.verdict == "unmeasured":
        yield "Before you approve, name each column that must stay secret: `cutlayer audit DIR DATA --private COL`."
    else:
        if any(_warnings(report)):
            yield "Weigh each warning first: none of them counts in the verdict."
        yield "Approve if the server may know its answer, and every secret that matters was named."


def _inconclusive_advice(report: Findings) -> Iterator[str]:
    needs_samples = _is_probably_rebuilt(report)
    for name in _with_verdict(report, "inconclusive"):
        leak = report.private[name]
        yield _with_name(name, leak.reason)
        if verdict.leaves_no_room(leak.floor or 0, report.limit_points / 100):
            yield f'More samples would not change that. Approve only if the server may know "{name}".'
        elif leak.decided_by != "floor":
            needs_samples = True
    if needs_samples:
        yield "Before you approve, run `cutlayer audit` on more samples that the extractor never saw."
