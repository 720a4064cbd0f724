"""The heads that `package` takes: what each must return, and its export."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn

from cutlayer.errors import InputError
from cutlayer.formats.features import FeatureSpec
from cutlayer.formats.limits import MAX_JOB_SCORES
from cutlayer.formats.outputs import ClassOutput, NumbersOutput, Output, TagsOutput
from cutlayer.formats.release import HeadSpec, digest
from cutlayer.heads import served
from cutlayer.training import progress
from cutlayer.training.export import endings, halves, head_archive, probes, programs, soundness
from cutlayer.training.export.code_scales import CodeScale

Labels = Sequence[str | int] | Mapping[Any, Any]
OutputName = Literal["class", "tags", "numbers"]
Returns = Literal["logits", "probabilities"]

# Half of what a job's results may hold, which leaves room for the labels that `top_k` ranks.
_MOST_TAGS = MAX_JOB_SCORES // 2


@dataclass(frozen=True)
class Head:
    """One of several heads for `package`. The fields after `module` are `package`'s own arguments for a single head."""

    module: nn.Module
    _: KW_ONLY
    labels: Labels | None = None
    output: OutputName = "class"
    head_returns: Returns | None = None


def expectation(head: Head) -> halves.Expectation:
    """What this head must return. Raises InputError if its description is at fault."""
    if head.output not in ("class", "tags", "numbers"):
        raise InputError(f'`output` must be "class", "tags" or "numbers", not {head.output!r}.')
    if head.head_returns not in (None, "logits", "probabilities"):
        raise InputError(f'`head_returns` must be "logits" or "probabilities", not {head.head_returns!r}.')
    count = len(names := _label_names(head.labels))
    if head.output == "numbers":
        if head.head_returns:
            raise InputError("Numbers are served as the head returns them, so leave `head_returns` out.")
        if not count:
            return halves.Expectation((), ". It must return a tensor with a row for each.")
        return halves.Expectation((count,), f", but `labels` names {count} numbers. It must return them for each row.")
    fault = f", but there are {count} labels. It must return a logit or a probability for each row and label"
    if head.output == "tags":
        if not 1 <= count <= _MOST_TAGS:
            raise InputError(f"`labels` must name the tags, of which there may be 1 to {_MOST_TAGS:,}.")
        return halves.Expectation((count,), f"{fault}.")
    if len(set(names)) < 2:
        raise InputError(
            "`labels` must name two or more classes. For a head with one output, pass [negative, positive]. "
            'For a regression or an embedding, pass `output="numbers"`.'
        )
    return halves.Expectation((1, 2) if count == 2 else (count,), f"{fault}, or one for each row if there are two.")


def _label_names(labels: Any) -> list[str]:
    if labels is None:
        return []
    if isinstance(labels, Mapping):
        labels = _in_index_order(labels)
    if isinstance(labels, str | Set):
        raise InputError(f"`labels` must be a list in the order of the head's outputs, not a {type(labels).__name__}.")
    return [str(label) for label in (labels.tolist() if isinstance(labels, Tensor) else labels)]


def _in_index_order(labels: Mapping[Any, Any]) -> list[Any]:
    """The labels of a mapping such as `id2label` or `class_to_idx`."""
    indices = [str(index) for index in range(len(labels))]
    by_value = {str(value): key for key, value in labels.items() if not isinstance(value, str)}
    by_key = {str(key): value for key, value in labels.items()}
    for by_index in (by_value, by_key):
        if by_index.keys() == set(indices):
            return [by_index[index] for index in indices]
    raise InputError(f"As a mapping, `labels` must have the indices 0 to {len(labels) - 1} as its keys or its values.")


@dataclass(frozen=True)
class Exported:
    """A head's description and file. `module` is the same head, but takes floats even where the file takes codes."""

    spec: HeadSpec
    weights: bytes
    module: nn.Module


def export(
    name: str, head: Head, own: halves.HeadHalf, features: Tensor, wire: FeatureSpec, scale: CodeScale | None
) -> Exported:
    """Export a head, and check it against `own` on these rows of the extractor's floats."""
    answers = soundness.check(own, "head", features, probes.shuffled(features[:4]))
    blank, labels = torch.zeros(2, wire.dim), _label_names(head.labels)
    # A new copy, because the one that ran the example may have kept something of it.
    module: nn.Module = halves.HeadHalf(halves.private_copy(head.module, "head"), own.fit)
    config: dict[str, Any] = {"torch": str(torch.__version__)}

    inputs, expected = answers.inputs, answers.outputs
    if scale:
        inputs = scale.codes(inputs)
        expected = halves.run(own, "head", scale(inputs))
    output: Output
    if head.output == "numbers":
        output, labels = _numbers(own.fit.output_shape, labels), []
    else:
        is_tags = head.output == "tags"
        varied = _varied_outputs(own, answers)
        ending = endings.Ending(head.head_returns) if head.head_returns else endings.detect(own, varied, blank)
        if is_tags:
            output, module = TagsOutput(), endings.TagLogits(module, ending)
            expected = endings.tag_probabilities(expected, ending)
        else:
            output, module = ClassOutput(), endings.Logits(module, ending)
            expected = endings.probabilities(expected, ending)
        if ending is not endings.Ending.LOGITS:
            last_step = "sigmoid" if is_tags else "softmax"
            progress.say(f'The head "{name}" returns {ending.value}, so no {last_step} is added.')
            if not is_tags:
                config["independent"] = not endings.add_up_to_one(endings.probabilities(varied, ending))

    whole = nn.Sequential(scale, module) if scale else module
    weights = head_archive.write(programs.trace(whole.eval(), "head", blank), inputs)
    spec = HeadSpec(name, "exported", labels, digest(weights), config, output=output)
    _check_as_served(spec, weights, wire, soundness.Answers(inputs, expected))
    return Exported(spec, weights, module)


def _numbers(shape: tuple[int, ...], names: list[str]) -> NumbersOutput:
    try:
        return NumbersOutput((len(names),) if names else shape or (1,), tuple(names))
    except ValueError as error:
        raise InputError(f"The head's output is too large: {error}. Pool it, or return a part of it.") from None


def _varied_outputs(head: nn.Module, answers: soundness.Answers) -> Tensor:
    """The answers, with the head's outputs for extreme rows too."""
    far_outputs = probes.try_run(head, probes.extreme(answers.inputs))
    outputs = answers.outputs if far_outputs is None else torch.cat([answers.outputs, far_outputs])
    return outputs[outputs.amax(1).isfinite()]


def _check_as_served(spec: HeadSpec, weights: bytes, wire: FeatureSpec, expected: soundness.Answers) -> None:
    answer = served.load(spec, weights, wire, "cpu")

    def on_worker(rows: Tensor) -> Tensor:
        values, *ranking = answer(rows.numpy(), len(spec.labels))
        # A class head's scores come ranked, and are compared in the order of its labels.
        return torch.tensor(np.take_along_axis(values, ranking[0].argsort(axis=1), axis=1) if ranking else values)

    soundness.check_export(on_worker, "head", expected)
