"""Trains an extractor with one head that answers with tags or with numbers."""

import math
from typing import Any

import msgspec
import safetensors.torch
import torch
from torch import Tensor, nn

from cutlayer.formats.features import Array, FeatureSpec
from cutlayer.formats.release import HeadSpec
from cutlayer.heads.modules import Mlp
from cutlayer.training.fit import calibration, code_search, encoder, loops
from cutlayer.training.fit.code_search import Candidate
from cutlayer.training.fit.fitting import Fitted, Run, device
from cutlayer.training.fit.targets import VectorTargets
from cutlayer.training.fit.vector_codes import NumberCodes, TagCodes

# A code of the user's size that cannot be the answer itself has room for this many different answers.
_DISTINCT_ANSWERS = 8


@torch.no_grad()
def finished_head(name: str, head: Mlp, held_out: Tensor, truth: VectorTargets, train: Array) -> tuple[HeadSpec, bytes]:
    """Calibrate a head on the features `held_out`, make it answer in the data's own units, and store it.

    Both steps are folded into its last layer, so `head` is changed. `train` are the samples that set the units.
    """
    task, last = truth.task, head.layers[-1]
    assert isinstance(last, nn.Linear)
    outputs = head(held_out)
    with torch.enable_grad():
        factors, offsets = task.calibrate(outputs, truth.values)
    centre, unit = (outputs.new_tensor(part) for part in task.scaling(train))
    last.weight.mul_((factors * unit)[:, None])
    last.bias.copy_((last.bias * factors + offsets) * unit + centre)
    weights = safetensors.torch.save(head.cpu().state_dict())
    config: dict[str, Any] = {"hidden": [last.in_features]}
    if bounds := task.bounds(train):
        config["bounds"] = bounds
    return task.head_spec(name, "mlp", weights, config), weights


class VectorTraining:
    """Making one trains the encoder. `finish` trains the rest."""

    def __init__(self, run: Run) -> None:
        assert run.task is not None
        self.run, self.task = run, run.task
        self.targets, self.truth = self._targets(run.parts.train), self._targets(run.parts.val)
        train, val = run.inputs(run.parts.train), run.inputs(run.parts.val)
        self.encoder = encoder.fit(run.preprocessor, train, val, self.targets, self.truth, run.network, run.epochs)

    @property
    def accuracy(self) -> float:
        """The task's own measure on the validation samples, from 0 to 1."""
        return max(0.0, *self.encoder.accuracies(self.encoder.val, self.truth))

    def finish(self) -> Fitted:
        run, name = self.run, self.task.head_name
        chosen, tried = self._search()
        ((head, outcome),) = chosen.heads
        summary = run.summary(self.encoder, chosen, tried, self.targets, run.parts)
        summary |= {"measure": self.task.measure, "heads": {name: outcome}}
        # This is reported, and decides nothing.
        test = encoder.embed(self.encoder.module, run.inputs(run.parts.test), device())
        summary["no_bottleneck"] = {name: self.encoder.accuracies(test, self._targets(run.parts.test))[0]}

        # Calibration changes these answers, so the test samples must take no part in it, however few the others are.
        stored = finished_head(name, head, loops.send(chosen.bottleneck, self.encoder.val), self.truth, run.parts.train)
        layers = nn.Sequential(self.encoder.module, chosen.bottleneck)
        bundle, summary["weights"] = run.bundle(layers, self.encoder, chosen, run.parts.val)
        notes = calibration.warn_of_few_samples(len(run.parts.val)) if self.task.output == "tags" else []
        return Fitted(bundle, [stored], msgspec.to_builtins(summary), notes)

    def _targets(self, index: Array) -> VectorTargets:
        return VectorTargets.of(self.task, index, self.run.parts.train, device())

    def _search(self) -> tuple[Candidate, list[Candidate]]:
        run, margin = self.run, self.run.rule.margin
        codes: TagCodes | NumberCodes
        if self.task.output == "tags":
            codes = TagCodes(self.encoder, self.targets, margin)
            distinct = int(self.targets.joint.max()) + 1
        else:
            codes = NumberCodes(self.encoder, self.targets, self.truth, margin)
            distinct = _DISTINCT_ANSWERS * math.ceil(math.sqrt(self.targets.width))

        def start(size: FeatureSpec) -> code_search.Start:
            return codes.start(size) or code_search.projection(self.encoder, self.targets, size, distinct, margin)

        probe = run.leak_probe(run.parts.val)
        search = code_search.Search(
            self.encoder, start, [self.targets], [self.truth], run.rule, run.private_ids(), probe
        )
        if run.features is None:
            return search.run(codes.sizes(), with_floats=True)
        return search.run([FeatureSpec.of([run.features.dim], run.features.levels)], with_floats=False)
