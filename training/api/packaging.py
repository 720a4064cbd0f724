"""Makes a release from two halves that are already trained."""

from collections.abc import Iterator, Mapping, Sequence, Set
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import msgspec
import numpy as np
import torch
from torch import Tensor, nn

from cutlayer.device.extractor import Extractor
from cutlayer.device.inputs import arrays
from cutlayer.errors import FormatError, InputError
from cutlayer.formats.bundle import Bundle
from cutlayer.formats.features import FeatureSpec
from cutlayer.formats.inputs import ArrayInput
from cutlayer.formats.limits import MAX_DIM
from cutlayer.formats.release import HeadSpec, Release, digest
from cutlayer.heads import served
from cutlayer.training import progress, release_folder
from cutlayer.training.export import endings, halves, head_archive, onnx_export, probes, programs, soundness

_EXAMPLE_ROWS = 8
# The batch that shows which axis holds the rows. Few other axes have this length.
_FITTING_ROWS = 7


def package(
    extractor: nn.Module,
    head: nn.Module,
    *,
    example: Any,
    labels: Sequence[str | int] | Mapping[Any, Any],
    out: str | Path,
    name: str = "default",
    head_returns: Literal["logits", "probabilities"] | None = None,
    overwrite: bool = False,
) -> Release:
    """Write a release whose features are the extractor's output, flattened, in float32.

    Both halves are run as devices and workers will run them, on rows alone and in batches, and must give the answers
    of your own modules in eval mode. The release has no report until `audit` writes one.

    Args:
        extractor: The half that runs on the device. It takes one tensor, whose first axis is the rows.
        head: The half that runs on the server. It returns a logit or a probability for each label. With two labels it
            may return only the second one's.
        example: A batch of real inputs. It gives their shape and checks the export, and is not stored.
        labels: The labels in the order of the head's outputs, or a mapping between labels and their indices.
        out: The release's folder.
        name: The head's name.
        head_returns: What the head's outputs are. It is needed only where that cannot be told from the head.
        overwrite: Whether to replace files in `out` that cannot be made again, such as an enrolled gallery.

    Returns:
        The release.

    Raises:
        InputError: A half is random, keeps state, lets rows affect each other or cannot be exported; the halves,
            example and labels do not fit together; or `out` holds work that would be lost.
    """
    names = _label_names(labels)
    spec, rows, exact_rows = _read_example(example)
    if head_returns not in (None, "logits", "probabilities"):
        raise InputError(f'`head_returns` must be "logits" or "probabilities", not {head_returns!r}.')
    with release_folder.replacing(out, overwrite) as draft, _plain_attention(), torch.random.fork_rng(devices=[]):
        own_extractor, own_head = halves.fit(
            halves.private_copy(extractor, "extractor"),
            halves.private_copy(head, "head"),
            rows[torch.arange(_FITTING_ROWS) % len(rows)],
            len(names),
        )
        # Exported from new copies, because those that ran the example may have kept something of it.
        new_extractor = halves.ExtractorHalf(halves.private_copy(extractor, "extractor"), own_extractor.place).eval()
        new_head = halves.HeadHalf(halves.private_copy(head, "head"), own_head.fit).eval()

        bundle, features = _export_extractor(own_extractor, new_extractor, spec, rows)
        if _is_float64(extractor):
            double = halves.ExtractorHalf(
                halves.private_copy(extractor, "extractor", torch.float64), own_extractor.place
            )
            soundness.check_float32_suffices(own_extractor, double, "extractor", exact_rows)
        if _is_float64(head):
            fit = replace(own_head.fit, dtype=torch.float64)
            double_head = halves.HeadHalf(halves.private_copy(head, "head", torch.float64), fit)
            soundness.check_float32_suffices(own_head, double_head, "head", features)
        wire = bundle.manifest.features
        head_spec, weights = _export_head(own_head, new_head, features, wire, name, names, head_returns)
        written = Release.write(draft, bundle.write(), wire, [(head_spec, weights)])
    return Release(Path(out), written.index)


def _is_float64(half: nn.Module) -> bool:
    return any(tensor.dtype == torch.float64 for tensor in (*half.parameters(), *half.buffers()))


def _label_names(labels: Any) -> list[str]:
    if isinstance(labels, Mapping):
        labels = _in_index_order(labels)
    if isinstance(labels, str | Set):
        raise InputError(f"`labels` must be a list in the order of the head's outputs, not a {type(labels).__name__}.")
    names = [str(label) for label in (labels.tolist() if isinstance(labels, Tensor) else labels)]
    if len(set(names)) < 2:
        raise InputError(
            "`labels` must name two or more classes. For a head with one output, pass [negative, positive]."
        )
    return names


def _in_index_order(labels: Mapping[Any, Any]) -> list[Any]:
    """The labels of a mapping such as `id2label` or `class_to_idx`."""
    indices = [str(index) for index in range(len(labels))]
    by_value = {str(value): key for key, value in labels.items() if not isinstance(value, str)}
    by_key = {str(key): value for key, value in labels.items()}
    for by_index in (by_value, by_key):
        if by_index.keys() == set(indices):
            return [by_index[index] for index in indices]
    raise InputError(f"As a mapping, `labels` must have the indices 0 to {len(labels) - 1} as its keys or its values.")


def _read_example(example: Any) -> tuple[ArrayInput, Tensor, Tensor]:
    """The input that `example` shows, some of its rows as a device would hold them, and those rows unrounded."""
    is_arguments = isinstance(example, tuple) and any(isinstance(part, Tensor | np.ndarray) for part in example)
    if is_arguments or isinstance(example, Mapping):
        raise InputError(
            f"`example` must be one batch of inputs, not a {type(example).__name__}. An extractor takes one tensor, "
            "so work out a mask inside it, as `ids != 0` does."
        )
    if isinstance(example, Tensor):
        example = example.detach().cpu()
        example = example.double() if example.is_floating_point() else example
    try:
        x = np.asarray(example)
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"`example` must be a batch of inputs of one shape: {onnx_export.cause(error)}") from None
    if x.ndim < 2 or not x.size:
        raise InputError(f"`example` must be a batch of inputs, of shape [rows, ...]. Its shape is {list(x.shape)}.")
    dtype = x.dtype.name if x.dtype.name in ("uint8", "int32", "int64") else "float32"
    spec = msgspec.convert({"kind": "array", "shape": x.shape[1:], "dtype": dtype}, ArrayInput)
    spread = np.linspace(0, len(x) - 1, min(len(x), _EXAMPLE_ROWS)).astype(int)
    rows = torch.tensor(arrays.numbers(x[spread], dtype))
    return spec, rows, torch.tensor(x[spread].astype(np.float64)) if dtype == "float32" else rows


@contextmanager
def _plain_attention() -> Iterator[None]:
    """Turn off torch's fused transformer layers. They have no export, and give padding other values than training."""
    before = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        yield
    finally:
        torch.backends.mha.set_fastpath_enabled(before)


def _export_extractor(own: nn.Module, new: nn.Module, spec: ArrayInput, rows: Tensor) -> tuple[Bundle, Tensor]:
    """The bundle of `new`, checked against `own`, and the features of the rows that it was checked on."""
    test_input = probes.self_test_input(own, spec)
    answers = soundness.check(own, "extractor", rows, torch.cat([test_input, probes.shuffled(rows[:2])]))
    dim = answers.outputs.shape[1]
    if dim > MAX_DIM:
        raise InputError(f"The extractor returns {dim:,} values a row; the most is {MAX_DIM:,}. Cut at a later layer.")
    test_inputs = {"x": test_input.numpy()}
    model = onnx_export.to_onnx(programs.trace(new, "extractor", test_input), test_inputs)
    try:
        bundle = onnx_export.make_bundle(model, spec, FeatureSpec(dim, "float32"), test_inputs=test_inputs)
        on_device = Extractor(bundle)
    except FormatError as error:
        raise InputError(f"The exported extractor would not run on a device. {error}") from None
    soundness.check_export(lambda x: torch.tensor(on_device.extract(x.numpy())), "extractor", answers)
    return bundle, answers.outputs


def _export_head(
    own: nn.Module,
    new: nn.Module,
    features: Tensor,
    wire: FeatureSpec,
    name: str,
    labels: list[str],
    returns: str | None,
) -> tuple[HeadSpec, bytes]:
    """The description and the archive of `new`, checked against `own`."""
    answers = soundness.check(own, "head", features, probes.shuffled(features[:4]))
    blank = torch.zeros(2, wire.dim)
    far_outputs = probes.try_run(own, probes.extreme(features))
    outputs = answers.outputs if far_outputs is None else torch.cat([answers.outputs, far_outputs])
    outputs = outputs[outputs.amax(1).isfinite()]
    ending = endings.Ending(returns) if returns else endings.detect(own, outputs, blank)
    scores = endings.probabilities(answers.outputs, ending)

    config: dict[str, Any] = {"torch": str(torch.__version__)}
    if ending is not endings.Ending.LOGITS:
        config["independent"] = not endings.add_up_to_one(endings.probabilities(outputs, ending))
        progress.say(f"The head returns {ending.value}, so no softmax is added.")
    weights = head_archive.write(programs.trace(endings.Logits(new, ending).eval(), "head", blank), answers.inputs)
    spec = HeadSpec(name, "exported", labels, digest(weights), config)
    rank = served.load(spec, weights, wire, "cpu")

    def on_worker(rows: Tensor) -> Tensor:
        ranked, indices = rank(rows.numpy(), len(labels))
        return torch.tensor(np.take_along_axis(ranked, indices.argsort(axis=1), axis=1))

    soundness.check_export(on_worker, "head", soundness.Answers(answers.inputs, scores))
    return spec, weights
