"""Trains an extractor with a classifying head for each task."""

import functools
from dataclasses import replace

import msgspec
import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from cutlayer.formats.bundle import ScoredHead
from cutlayer.formats.inputs import AudioInput, ImageInput
from cutlayer.formats.outputs.score_correction import Correction
from cutlayer.formats.release import HeadSpec, digest
from cutlayer.heads.modules import Mlp
from cutlayer.training.auditor import intervals
from cutlayer.training.fit import calibration, code_search, encoder, loops
from cutlayer.training.fit.fitting import Fitted, Run, device
from cutlayer.training.fit.targets import Targets
from cutlayer.training.models import sound_network
from cutlayer.training.models.bottlenecks import ClassCode
from cutlayer.training.models.scorer import ScoredExtractor, Scorer


def mlp_head(name: str, labels: list[str], head: Mlp, correction: Correction) -> tuple[HeadSpec, bytes]:
    """A trained head as a release stores it."""
    weights = safetensors.torch.save(head.cpu().state_dict())
    hidden = [layer.in_features for layer in head.layers[1:]]
    config = {"hidden": hidden, "correction": msgspec.to_builtins(correction)}
    return HeadSpec(name, "mlp", labels, digest(weights), config), weights


class ClassifierTraining:
    """Making one trains the encoder. `finish` trains the rest."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self.targets, self.truth = run.targets(run.parts.train), run.targets(run.parts.val)
        train, val = run.inputs(run.parts.train), run.inputs(run.parts.val)
        self.encoder = encoder.fit(run.preprocessor, train, val, self.targets, self.truth, run.network, run.epochs)

    @property
    def accuracy(self) -> float:
        """The balanced accuracy of the worst task, on the validation samples."""
        right = (self.encoder.answers(self.encoder.val, self.truth.classes) == self.truth.ids).cpu().numpy()
        tasks = zip(right.T, self.truth.ids.T.cpu().numpy(), strict=True)
        return min(intervals.balanced(hits, ids) for hits, ids in tasks)

    def finish(self) -> Fitted:
        run, tasks = self.run, self.run.data.columns.labels
        probe = run.leak_probe(run.parts.val)
        start = functools.partial(code_search.class_start, self.encoder, self.targets, run.rule.margin)
        targets, truth = self.targets.each_task(), self.truth.each_task()
        search = code_search.Search(self.encoder, start, targets, truth, run.rule, run.private_ids(), probe)
        sizes = [run.features] if run.features else code_search.class_sizes(self.targets.classes)
        chosen, tried = search.run(sizes, with_floats=run.features is None)

        summary = run.summary(self.encoder, chosen, tried, self.targets, run.parts)
        summary["heads"] = {task: outcome for task, (_, outcome) in zip(tasks, chosen.heads, strict=True)}
        # This is reported, and decides nothing.
        test = encoder.embed(self.encoder.module, run.inputs(run.parts.test), device())
        accuracies = self.encoder.accuracies(test, run.targets(run.parts.test))
        summary["no_bottleneck"] = dict(zip(tasks, accuracies, strict=True))

        held_out, index = self.encoder.val, run.parts.val
        if len(index) < calibration.ENOUGH_SAMPLES:
            held_out, index = torch.cat([held_out, test]), np.r_[index, run.parts.test]
        scorer = self._fit_scorer(chosen, held_out, run.targets(index))
        heads = self._calibrated_heads(chosen, held_out, run.targets(index))
        layers = ScoredExtractor(self.encoder.module, chosen.bottleneck, scorer)
        scored = [ScoredHead(spec.id, spec.labels) for spec, _ in heads]
        bundle, summary["weights"] = run.bundle(layers, self.encoder, chosen, run.parts.val, scored)
        return Fitted(bundle, heads, msgspec.to_builtins(summary), calibration.warn_of_few_samples(len(index)))

    def _fit_scorer(self, chosen: code_search.Candidate, held_out: Tensor, truth: Targets) -> Scorer:
        # A class code sends its own classifier's best class, so that is the one whose doubt matters.
        bottleneck = chosen.bottleneck
        classifier = bottleneck.scores if isinstance(bottleneck, ClassCode) else self.encoder.classifier
        assert classifier is not None
        scorer = calibration.fit_scorer(classifier, held_out, truth, self.targets)
        if isinstance(spec := self.run.preprocessor.spec, ImageInput | AudioInput):
            blanks = calibration.empty_pictures() if isinstance(spec, ImageInput) else sound_network.room_noises(spec)
            inputs = replace(self.run, data=replace(self.run.data, samples=blanks)).inputs(np.arange(len(blanks)))
            empty = encoder.embed(self.encoder.module, inputs, device())
            scorer.realness = calibration.fit_realness(torch.cat([self.encoder.train, self.encoder.val]), empty)
        return scorer

    def _calibrated_heads(
        self, chosen: code_search.Candidate, held_out: Tensor, truth: Targets
    ) -> list[tuple[HeadSpec, bytes]]:
        features, oversampling = loops.send(chosen.bottleneck, held_out), self.targets.oversampling()
        heads = []
        for task, (head, _) in enumerate(chosen.heads):
            correction = calibration.fit_correction(head, features, truth.ids[:, task], oversampling[task])
            heads.append(mlp_head(self.run.data.columns.labels[task], self.run.labels[task].names, head, correction))
        return heads
