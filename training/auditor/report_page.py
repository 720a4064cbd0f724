"""report.html: one self-contained page for a privacy reviewer."""

import contextlib
import functools
import re
from importlib import resources
from typing import Any

import jinja2
import msgspec

from cutlayer.errors import FormatError
from cutlayer.files import write_atomically
from cutlayer.formats import audits
from cutlayer.formats.features import Array, FeatureSpec
from cutlayer.formats.release import REPORT, HeadSpec, Release
from cutlayer.training import provenance
from cutlayer.training.auditor import cut_findings, page_examples, reconstruction, summary, wording
from cutlayer.training.auditor.findings import Findings
from cutlayer.training.auditor.reconstruction import Examples
from cutlayer.training.tasks import metrics

_VALUES_SHOWN = 12
_COMMAND = re.compile(r"`((?:--|cutlayer )[^`]*)`")
# Names from the data are escaped, so none of them can be taken for one of these marks.
_HEADS = re.compile(r"<!--heads-->.*?<!--/heads-->", re.DOTALL)
_NOTICE = re.compile(r"<!--notice-->.*?<!--/notice-->", re.DOTALL)
_SAMPLES = re.compile(r"<!--samples-->.*?<!--/samples-->", re.DOTALL)
# The pages of cutlayer 0.1 have no marks. These are their features, and their rows of pictures.
_UNMARKED_SAMPLES = re.compile(
    r'<pre>.*?</pre>|(?:<div class="soft">[^<]*</div>\s*<div class="strip">.*?</div>\s*)+', re.DOTALL
)
_SAMPLES_REMOVED = '<p class="soft">The samples shown here were removed when entries were removed from a gallery.</p>\n'


class _Audited(msgspec.Struct):
    """What a report says of the heads that it scored. One from cutlayer 0.1 has no `heads`."""

    extractor: str = ""
    heads: dict[str, str] | None = None
    tasks: dict[str, dict[str, Any]] = {}


def write(release: Release, report: dict[str, Any], sent: Array, examples: Examples | None) -> None:
    """Write the page for a report. `sent` holds the features of the few samples to show."""
    findings = msgspec.convert(report, Findings)
    page = _render(
        "report.html.jinja",
        report=findings,
        summary=summary.summarize(findings),
        thing=wording.sample_name(findings),
        baseline=wording.baseline(findings),
        rebuilding=summary.describe_rebuilding(findings),
        rebuild_limit=reconstruction.LIMIT,
        sent=[_first_values(row) for row in sent],
        examples=examples and page_examples.draw(examples),
        heads=_describe_heads(release, msgspec.convert(report, _Audited)),
        lapsed=[],
    )
    _save(release, page)


def refresh(release: Release, remove_samples: bool = False) -> None:
    """Make the page show the release's present heads, and which of them changed after the audit.

    The rest of the page stays, since it describes the extractor. A release with no page of ours is left alone.

    Args:
        release: The release as it is now.
        remove_samples: Also take the real samples off the page. Pass this when people are removed from a gallery,
            because the samples may be theirs.
    """
    path = release.folder / provenance.PAGE
    if not path.is_file() or release.index.extractor.encode() not in (content := path.read_bytes()):
        return
    page = content.decode()
    if not _HEADS.search(page):
        page = page.replace("<dl>", "<!--notice--><!--/notice--><dl>", 1)
        page = page.replace("<h2>", "<!--heads--><!--/heads--><h2>", 1)
    if remove_samples:
        page = _UNMARKED_SAMPLES.sub(_SAMPLES_REMOVED, _SAMPLES.sub(_SAMPLES_REMOVED, page))
    heads = _describe_heads(release, _read_audited(release))
    lapsed = []
    # A damaged history must not keep removed people on the page. `publish` reports the damage.
    with contextlib.suppress(FormatError):
        lapsed = audits.lapsed_heads(release)
    # Given as functions, so that a backslash in a label is not read as part of a pattern.
    page = _NOTICE.sub(lambda _: _render("report_notice.jinja", heads=heads, lapsed=lapsed), page)
    page = _HEADS.sub(lambda _: _render("report_heads.jinja", heads=heads), page)
    _save(release, page)


def _save(release: Release, page: str) -> None:
    write_atomically(release.folder / provenance.PAGE, page.encode(), mode=0o644)


def _read_audited(release: Release) -> _Audited:
    try:
        audited = msgspec.json.decode((release.folder / REPORT).read_bytes(), type=_Audited)
    except (FileNotFoundError, msgspec.DecodeError):
        return _Audited()
    return audited if audited.extractor == release.index.extractor else _Audited()


def _describe_heads(release: Release, audited: _Audited) -> list[dict[str, Any]]:
    described = []
    for head in release.index.heads:
        change = _change(head, audited)
        described.append({"spec": head, "change": change, "score": None if change else audited.tasks.get(head.name)})
    return described


def _change(head: HeadSpec, audited: _Audited) -> str | None:
    """How the head differs from the one that was audited, if it does."""
    if audited.heads is not None:
        if head.name not in audited.heads:
            return "was added"
        return None if audited.heads[head.name] == head.weights else "changed"
    if not audited.extractor:
        return "may have changed"
    if head.name not in audited.tasks:
        return "was added"
    if head.config.get("added"):
        return "changed"
    return "may have changed" if head.kind == "gallery" else None


def _first_values(features: Array) -> str:
    shown = " ".join(f"{value:.3g}" for value in features[:_VALUES_SHOWN].tolist())
    return f"{shown} …" if len(features) > _VALUES_SHOWN else shown


def _render(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(values)


@functools.cache
def _environment() -> jinja2.Environment:
    folder = resources.files(__package__) / "templates"
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(lambda name: folder.joinpath(name).read_text(encoding="utf-8")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "percent": lambda share: f"{share:.1%}",
        "signed": lambda share: f"{round(100 * share, 1) + 0.0:+.1f}".replace("-", "−"),
        "number": lambda value: f"{value:,.10g}",
        "figure": metrics.figure,
        "counted": wording.count,
        "listed": wording.listed,
        "features": lambda spec: wording.describe_features(msgspec.convert(spec, FeatureSpec)),
        "cut_table": cut_findings.table,
        "split_commands": _COMMAND.split,
    }
    return environment
