"""Commands that make and measure releases."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from cutlayer.cli import live_galleries
from cutlayer.cli.common import Json, report, require
from cutlayer.terminal import printable
from cutlayer.training.columns import Kind
from cutlayer.training.options import FALSE_ACCEPTS, LIMIT, Drawing, Output, Rule

if TYPE_CHECKING:
    from cutlayer.formats.release import HeadSpec

commands = typer.Typer()
gallery = typer.Typer(help="Fill a live gallery, or change one inside a release.", no_args_is_help=True)
gallery.command()(live_galleries.enroll)
commands.add_typer(gallery, name="gallery")

_RULE = Rule()


def _option(text: str, panel: str | None = None, metavar: str | None = None) -> Any:
    return typer.Option(help=text, rich_help_panel=panel, metavar=metavar)


Data = Annotated[
    Path,
    typer.Argument(
        help="An .npz, a table (CSV, Excel, Parquet, JSON Lines), or a folder or zip of images or recordings."
    ),
]
Folder = Annotated[Path, typer.Argument(metavar="DIR", help="The release.")]
Private = Annotated[list[str] | None, _option("A label that the features should not give away. Repeats.", None, "COL")]
Split = Annotated[str | None, _option("A column that holds train, test and optionally val.", None, "COL")]
Group = Annotated[str | None, _option("A person or source to keep on one side of the split.", None, "COL")]
Limit = Annotated[float, _option("The most excess, in points, that passes.")]
Seed = Annotated[int, typer.Option(min=0, max=2**32 - 1, help="The same seed gives the same release.")]
Answer = Annotated[Output | None, _option("What the labels are. Default: class, or numbers for a plain measurement.")]
Head = Annotated[str | None, _option("The gallery's name, if the release has several or it is a new one.")]
FalseAccepts = Annotated[
    float | None, _option("The share of strangers that it may accept. Default: as before, or 0.01.")
]


@commands.command()
def train(
    data: Data,
    out: Annotated[Path, _option("The folder to write the release to.", None, "DIR")],
    label: Annotated[list[str] | None, _option("What to predict. Repeats. Default: label.", None, "COL")] = None,
    output: Answer = None,
    overwrite: Annotated[bool, _option("Replace what is in --out, even an enrolled gallery.")] = False,
    private: Private = None,
    split: Split = None,
    group: Group = None,
    limit: Limit = LIMIT,
    seed: Seed = 0,
    input: Annotated[list[str] | None, _option("Use only this column or array. Repeats.", "Data", "COL")] = None,
    ignore: Annotated[list[str] | None, _option("Leave this column out. Repeats.", "Data", "COL")] = None,
    kind: Annotated[Kind | None, _option("What the samples are, if the guess is wrong.", "Data")] = None,
    window: Annotated[int | None, _option("Cut sensor rows into windows of this many steps.", "Data")] = None,
    stride: Annotated[int | None, _option("Steps between windows. Half a window by default.", "Data")] = None,
    recording: Annotated[
        list[str] | None, _option("A column that names the recording. Repeats.", "Data", "COL")
    ] = None,
    drawing: Annotated[Drawing | None, _option("Let the phone page draw samples: white on black.", "Data")] = None,
    backbone: Annotated[str | None, _option("A Hugging Face encoder, its folder, or none.", "Model")] = None,
    size: Annotated[int | None, _option("The longer side that images are resized to.", "Model")] = None,
    bits: Annotated[str | None, _option("8, 8x4 (codes x levels) or 8xfloat. Default: the fewest.", "Model")] = None,
    gallery: Annotated[bool, _option("Keep enough bits to match classes that are enrolled later.", "Model")] = False,
    false_accepts: Annotated[
        float, _option("The share of strangers that a gallery may accept.", "Model")
    ] = FALSE_ACCEPTS,
    epochs: Annotated[int | None, _option("Passes over the data. Default: a few minutes' worth.", "Model")] = None,
    margin: Annotated[float, _option("How far apart different labels are pushed.", "Stopping")] = _RULE.margin,
    t1: Annotated[float | None, _option("Same-label pairs must be this near. Default: margin/4.", "Stopping")] = None,
    t2: Annotated[float | None, _option("Other pairs must be this far. Default: 3 margin/4.", "Stopping")] = None,
    share: Annotated[float, _option("The share of each kind of pair that must be.", "Stopping")] = _RULE.share,
    t3: Annotated[float, _option("The head's loop ends at this loss.", "Stopping")] = _RULE.t3,
    as_json: Json = False,
) -> None:
    """Train an extractor and its heads, audit them, and write a release."""
    require("train")
    rule = Rule(margin, _RULE.t1 * margin if t1 is None else t1, _RULE.t2 * margin if t2 is None else t2, t3, share)
    from cutlayer import training

    result = training.train(
        data,
        label=label or "label",
        output=output,
        out=out,
        private=private or (),
        split=split,
        group=group,
        input=input or (),
        ignore=ignore or (),
        kind=kind,
        window=window,
        stride=stride,
        recording=recording or (),
        backbone=backbone,
        size=size,
        bits=bits,
        gallery=gallery,
        false_accepts=false_accepts,
        epochs=epochs,
        rule=rule,
        limit=limit,
        seed=seed,
        overwrite=overwrite,
        drawing=drawing,
    )
    report(result, _summary(result, out), as_json)


@commands.command()
def audit(
    release: Folder,
    data: Data,
    private: Private = None,
    label: Annotated[list[str] | None, _option("A packaged head's true answers. Repeats.", None, "COL")] = None,
    split: Split = None,
    group: Group = None,
    limit: Limit = LIMIT,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Train fresh attackers on a release's features, and rewrite its report."""
    require("train")
    from cutlayer import training

    result = training.audit(
        release, data, private=private or (), label=label or (), split=split, group=group, limit=limit, seed=seed
    )
    report(result, _summary(result, release), as_json)


@commands.command()
def extract(
    release: Folder, data: Data, out: Annotated[Path, _option("The .npy file to write.")], as_json: Json = False
) -> None:
    """Write the features as a phone would send them, a row per sample."""
    import numpy as np

    from cutlayer.training.api import extracting

    features = extracting.extract(release, data)
    with out.open("wb") as file:
        np.save(file, features)
    rows, dim = features.shape
    result = {"out": str(out), "rows": rows, "dim": dim, "dtype": features.dtype.name}
    report(result, f"Wrote {out}: {features.dtype} features of shape [{rows}, {dim}].", as_json)


@commands.command()
def train_head(
    release: Folder,
    data: Data,
    label: Annotated[list[str], _option("What to predict. Repeats, for tags or numbers.", None, "COL")],
    output: Answer = None,
    name: Annotated[str | None, _option("The head's name. Default: the label's. A namesake is replaced.")] = None,
    split: Split = None,
    group: Group = None,
    t3: Annotated[float, typer.Option(min=0, help="The loop ends at this loss.")] = _RULE.t3,
    force: Annotated[bool, _option("Keep the head even if the features do not carry its label.")] = False,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Train a new head on a release's features. Phones need no update."""
    require("train")
    from cutlayer import training

    head = training.train_head(
        release, data, label=label, output=output, name=name, split=split, group=group, t3=t3, force=force, seed=seed
    )
    if "metrics" in head:
        score = f"gets {head['score']}."
    else:
        score = (
            f"is {head['accuracy']:.1%} accurate ({head['balanced_accuracy']:.1%} balanced, against "
            f"{head['raw']:.1%} from raw inputs)."
        )
    text = f'Head "{head["head"]}" {score} Its loop was ended by its {head["ended_by"]}. Publish {release} to serve it.'
    report(head, text, as_json)


@gallery.command()
def add(
    release: Folder,
    data: Data,
    label: Annotated[str, _option("The column that names each entry.", None, "COL")],
    head: Head = None,
    false_accepts: FalseAccepts = None,
    recall: Annotated[float | None, _option("Accept this share of owners, however many strangers get in.")] = None,
    as_json: Json = False,
) -> None:
    """Enrol every sample of DATA."""
    require("train")
    from cutlayer import training

    changed = training.add_entries(release, data, label=label, head=head, false_accepts=false_accepts, recall=recall)
    _report_gallery(changed, release, as_json)


@gallery.command()
def remove(release: Folder, labels: list[str], head: Head = None, as_json: Json = False) -> None:
    """Remove every entry of these labels."""
    require("train")
    from cutlayer import training

    _report_gallery(training.remove_entries(release, labels, head=head), release, as_json)


@gallery.command()
def calibrate(
    release: Folder,
    data: Annotated[Path | None, typer.Argument(help="Samples of new classes. Default: the entries.")] = None,
    label: Annotated[str, _option("The column that names each sample's class.", None, "COL")] = "label",
    false_accepts: FalseAccepts = None,
    as_json: Json = False,
) -> None:
    """Measure the error rates again, and set the thresholds of the release's galleries and of live ones."""
    require("train")
    from cutlayer import training

    first, *_ = training.calibrate_gallery(release, data, label=label, false_accepts=false_accepts)
    _report_gallery(first, release, as_json, with_examples=True)


def _report_gallery(head: "HeadSpec", release: Path, as_json: bool, with_examples: bool = False) -> None:
    from cutlayer.training.fit import gallery_errors

    config = {name: value for name, value in head.config.items() if name != "calibration"}
    result = {"head": head.name, "labels": len(head.labels), "threshold": head.threshold, **config}
    lines = [
        f'Gallery "{head.name}" is ready. Entries: {config["entries"]:,}. Labels: {len(head.labels):,}.',
        *gallery_errors.describe(head, with_examples),
        f"Publish {release} to serve it.",
    ]
    report(result, "\n".join(map(printable, lines)), as_json)


def _summary(result: dict[str, Any], release: Path) -> str:
    from cutlayer.training.auditor.summary import plain_words

    return "\n".join([*map(printable, plain_words(result)), f"Report: {release / 'report.html'}"])
