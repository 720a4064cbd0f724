"""Makes a release from halves that are already trained."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from cutlayer.device.extractor import Extractor
from cutlayer.device.graph import Graph
from cutlayer.errors import FormatError, InputError
from cutlayer.formats.bundle import Bundle
from cutlayer.formats.features import FeatureSpec
from cutlayer.formats.inputs import ArrayInput
from cutlayer.formats.limits import MAX_DIM
from cutlayer.formats.release import Release
from cutlayer.training import progress, release_folder
from cutlayer.training.api import package_heads, package_inputs
from cutlayer.training.api.package_heads import Head, Labels, OutputName, Returns
from cutlayer.training.api.package_inputs import Example
from cutlayer.training.export import code_scales, halves, onnx_export, probes, programs, soundness
from cutlayer.training.export.code_scales import CodeScale

_CHECKED_ROWS = 8
# The batch that shows which axis holds the rows. Few other axes have this length.
_FITTING_ROWS = 7
# For codes: half of the rows give their ranges, and the others show what rounding costs.
_FEWEST_ROWS_FOR_CODES, _MOST_ROWS_FOR_CODES = 64, 512
_BATCH_ROWS = 16
_MOST_AXES = 8


def package(
    extractor: nn.Module,
    head: nn.Module | Mapping[str, Head],
    *,
    example: Any,
    out: str | Path,
    labels: Labels | None = None,
    output: OutputName = "class",
    input: Any = None,
    levels: int | None = None,
    name: str = "default",
    head_returns: Returns | None = None,
    overwrite: bool = False,
) -> Release:
    """Write a release whose features are the extractor's output.

    Both halves are run as devices and workers will run them, on rows alone and in batches, and must give the answers
    of your own modules in eval mode. The release has no report until `audit` writes one.

    Args:
        extractor: The half that runs on the device. It takes one tensor, whose first axis is the rows.
        head: The half that runs on the server, or a `Head` for each of several, by name. For classes or tags it returns
            a logit or a probability for each label. With two classes it may return only the second one's.
        example: A batch of real inputs, or with `input` a list of photos or texts. It checks the export, and is not
            stored.
        out: The release's folder.
        labels: The labels in the order of the head's outputs, or a mapping between labels and their indices. For
            numbers they are optional, and name them.
        output: What the head answers with: one "class", any number of "tags", or "numbers".
        input: How a device prepares a sample: `Photos`, `Texts` or a Hugging Face image processor. Without it, samples
            are arrays like a row of `example`.
        levels: Send each value as a code with this many levels, from 2 to 256, and not as a float32. `example` then
            needs 64 rows or more, which give the codes' ranges and show what rounding costs.
        name: The head's name.
        head_returns: What the head's outputs are. It is needed only where that cannot be told from the head.
        overwrite: Whether to replace files in `out` that cannot be made again, such as an enrolled gallery.

    Returns:
        The release.

    Raises:
        InputError: A half is random, keeps state, lets rows affect each other or cannot be exported; the halves,
            example and labels do not fit together; or `out` holds work that would be lost.
    """
    heads = _heads(head, name, labels, output, head_returns)
    expectations = [package_heads.expectation(each) for each in heads.values()]
    if levels is not None and not (isinstance(levels, int) and 2 <= levels <= 256):
        raise InputError(f"`levels` must be a whole number from 2 to 256, not {levels!r}. 16 levels take 4 bits.")
    copied = halves.private_copy(extractor, "extractor")
    samples = package_inputs.read(example, input, copied, _MOST_ROWS_FOR_CODES if levels else _CHECKED_ROWS)
    if levels and len(samples.rows) < _FEWEST_ROWS_FOR_CODES:
        raise InputError(
            f"With `levels`, `example` needs {_FEWEST_ROWS_FOR_CODES} or more real samples, which give the range of "
            f"the codes. It has {len(samples.rows)}."
        )
    with release_folder.replacing(out, overwrite) as draft, _plain_attention(), torch.random.fork_rng(devices=[]):
        copies = [halves.private_copy(each.module, "head") for each in heads.values()]
        batch = samples.rows[torch.arange(_FITTING_ROWS) % len(samples.rows)]
        own, own_heads = halves.fit(copied, samples.front, list(zip(copies, expectations, strict=True)), batch)
        test_input = probes.self_test_input(own, samples.row_spec)
        rows = samples.rows[:_CHECKED_ROWS]
        answers = soundness.check(own, "extractor", rows, torch.cat([test_input, probes.shuffled(rows[:2])]))
        _check_float64(extractor, own, samples, list(zip(heads.values(), own_heads, strict=True)), answers.outputs)

        wire = _features(own_heads[0].fit, levels)
        scale, unseen = _fit_codes(own, samples.rows, wire) if levels else (None, None)
        # Exported from a new copy, because the one that ran the example may have kept something of it.
        new = halves.ExtractorHalf(halves.private_copy(extractor, "extractor"), samples.front, own.place, scale).eval()
        bundle = _export_extractor(new, samples, wire, test_input, answers)
        exported = [
            package_heads.export(head_name, each, own_head, answers.outputs, wire, scale)
            for (head_name, each), own_head in zip(heads.items(), own_heads, strict=True)
        ]
        if scale and unseen is not None:
            _say_what_codes_cost(exported, wire, scale, unseen)
        written = Release.write(draft, bundle.write(), wire, [(each.spec, each.weights) for each in exported])
    return Release(Path(out), written.index)


def _heads(
    head: Any, name: str, labels: Labels | None, output: OutputName, head_returns: Returns | None
) -> dict[str, Head]:
    if not isinstance(head, Mapping):
        head = {name: Head(head, labels=labels, output=output, head_returns=head_returns)}
    elif not head or not all(isinstance(each, Head) for each in head.values()):
        raise InputError("Several heads are a mapping from each name to a `Head(module, labels=..., output=...)`.")
    elif labels is not None or (name, output, head_returns) != ("default", "class", None):
        raise InputError("With several heads, `labels`, `output` and `head_returns` go in each `Head`, under its name.")
    if not all(isinstance(each, str) and 1 <= len(each) <= 256 for each in head):
        raise InputError("A head's name must be a text of 1 to 256 characters.")
    return dict(head)


@contextmanager
def _plain_attention() -> Iterator[None]:
    """Turn off torch's fused transformer layers. They have no export, and give padding other values than training."""
    before = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        yield
    finally:
        torch.backends.mha.set_fastpath_enabled(before)


def _check_float64(
    extractor: nn.Module,
    own: halves.ExtractorHalf,
    samples: Example,
    heads: list[tuple[Head, halves.HeadHalf]],
    features: Tensor,
) -> None:
    if _is_float64(extractor):
        copied = halves.private_copy(extractor, "extractor", torch.float64)
        double = halves.ExtractorHalf(copied, samples.front, own.place)
        soundness.check_float32_suffices(own, double, "extractor", samples.exact_rows[:_CHECKED_ROWS])
    for head, own_head in heads:
        if _is_float64(head.module):
            copied = halves.private_copy(head.module, "head", torch.float64)
            double_head = halves.HeadHalf(copied, replace(own_head.fit, dtype=torch.float64))
            soundness.check_float32_suffices(own_head, double_head, "head", features)


def _is_float64(half: nn.Module) -> bool:
    return any(tensor.dtype == torch.float64 for tensor in (*half.parameters(), *half.buffers()))


def _features(fit: halves.HeadFit, levels: int | None) -> FeatureSpec:
    dim = math.prod(fit.shape)
    if dim > MAX_DIM:
        raise InputError(f"The extractor returns {dim:,} values a row; the most is {MAX_DIM:,}. Cut at a later layer.")
    if levels and not fit.dtype.is_floating_point:
        raise InputError("The extractor returns whole numbers, which `levels` would round to others. Leave it out.")
    return FeatureSpec.of(fit.shape if len(fit.shape) <= _MOST_AXES else [dim], levels)


def _in_batches(half: nn.Module, role: str, rows: Tensor) -> Tensor:
    # No batch has a single row, which a bare `squeeze()` in the user's own module cannot take.
    return torch.cat([halves.run(half, role, batch) for batch in rows.tensor_split(math.ceil(len(rows) / _BATCH_ROWS))])


def _fit_codes(extractor: nn.Module, rows: Tensor, wire: FeatureSpec) -> tuple[CodeScale, Tensor]:
    """The codes' scale, and the features of the rows that had no part in it."""
    assert wire.levels
    # Shuffled, because samples are often in the order of their labels.
    order = torch.randperm(len(rows), generator=torch.Generator().manual_seed(0))
    features = _in_batches(extractor, "extractor", rows[order])
    if not features.isfinite().all():
        raise InputError("The extractor gives NaN or an infinity for a row of `example`, so its codes have no range.")
    known, unseen = features.tensor_split(2)
    return code_scales.fit(known, wire.shape or (wire.dim,), wire.levels), unseen


def _say_what_codes_cost(
    heads: list[package_heads.Exported], wire: FeatureSpec, scale: CodeScale, unseen: Tensor
) -> None:
    progress.say(f"Bytes for a sample: {wire.row_bytes:,} as codes, against {4 * wire.dim:,} as floats.")
    for head in heads:
        read = head.spec.output.reader(head.spec)
        exact, rounded = (
            read(_in_batches(head.module, "head", rows).numpy(), 1) for rows in (unseen, scale(scale.codes(unseen)))
        )
        holds, finding = head.spec.output.compare(exact, rounded)
        advice = "" if holds or scale.levels == 256 else " More `levels` would come closer."
        progress.say(f'On {len(unseen)} samples that set no range, the head "{head.spec.name}" {finding}.{advice}')


def _export_extractor(
    half: halves.ExtractorHalf, samples: Example, wire: FeatureSpec, test_input: Tensor, answers: soundness.Answers
) -> Bundle:
    """The bundle of `half`, checked against the answers of the user's own module."""
    inputs = {samples.graph_input: test_input.numpy()}
    model = onnx_export.to_onnx(programs.trace(half, "extractor", test_input), inputs)
    test_inputs = inputs if isinstance(samples.spec, ArrayInput) else None
    try:
        whole = samples.complete(model)
        bundle = onnx_export.make_bundle(
            whole, samples.spec, wire, samples.tokenizer, test_inputs, shorten_large_test=True
        )
        Extractor(bundle)
        graph = Graph(model.SerializeToString())
    except FormatError as error:
        raise InputError(f"The exported extractor would not run on a device. {error}") from None

    def on_device(rows: Tensor) -> Tensor:
        values = torch.tensor(graph({samples.graph_input: rows.numpy()}))
        return half.scale(values) if half.scale else values

    soundness.check_export(on_device, "extractor", answers)
    return bundle
