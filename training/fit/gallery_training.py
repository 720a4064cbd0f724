"""Trains an extractor for a gallery: it learns from most classes, and is judged by how well it matches the others."""

from dataclasses import replace

import msgspec
import numpy as np
from torch import nn

from cutlayer.formats.inputs import ArrayInput, ImageInput
from cutlayer.training.data.splits import Split
from cutlayer.training.fit import (
    encoder,
    gallery_calibration,
    gallery_errors,
    gallery_image_encoder,
    gallery_search,
    gallery_trials,
    loops,
)
from cutlayer.training.fit.fitting import Fitted, Run, device
from cutlayer.training.fit.gallery_entries import Enrolled


class GalleryTraining:
    """Making one trains the encoder and chooses the features. `finish` calibrates, enrols the samples and exports."""

    def __init__(self, run: Run) -> None:
        self.run = run
        (self.labels,) = run.labels
        # The samples that become the first entries. `ids`, `units` and the two masks are of these.
        self.enrolled = np.sort(np.r_[run.parts.train, run.parts.val])
        self.ids = self.labels.ids[self.enrolled]
        self.units = gallery_trials.units_of(run.data, self.enrolled, self.ids)
        self.is_held_out = gallery_search.held_out(self.ids, self.units, run.seed)
        self.is_train = ~self.is_held_out
        if not self._has_image_encoder:
            # The other encoders stop where validation samples do best.
            self.is_train &= np.isin(self.enrolled, run.parts.train)
        self.parts = Split(self.enrolled[self.is_train], self.enrolled[self.is_held_out], run.parts.test)

        self.inputs = run.inputs(self.enrolled)
        self.targets = run.targets(self.parts.train)
        self.encoder = self._fit_encoder()
        trials = gallery_trials.Trials(self.ids[self.is_held_out], self.units[self.is_held_out])
        self.chosen, self.tried = gallery_search.search(
            self.encoder, self.targets, trials, run.rule, run.leak_probe(self.parts.val), run.features
        )

    @property
    def accuracy(self) -> float:
        """How often a sample of a held-out class finds its class."""
        return self.chosen.accuracy

    def finish(self) -> Fitted:
        run, bottleneck = self.run, self.chosen.bottleneck
        summary = run.summary(self.encoder, self.chosen, self.tried, self.targets, self.parts)
        features = loops.send(bottleneck, encoder.embed(self.encoder.module, self.inputs, device())).cpu().numpy()
        layers = nn.Sequential(self.encoder.module, bottleneck)
        bundle, summary["weights"] = run.bundle(layers, self.encoder, self.chosen, self.parts.val)

        samples = gallery_calibration.Samples(features, self.ids, self.units, ~self.is_held_out)
        calibration = gallery_calibration.calibrate(samples, bottleneck.features, run.false_accepts)
        summary["gallery_errors"] = gallery_errors.examples(calibration)
        enrolled = Enrolled(features, np.array(self.labels.names)[self.ids], ~self.is_train)
        head, weights = enrolled.head(run.data.columns.labels[0], bottleneck.features, calibration)
        head.config["added"] = False
        notes = gallery_errors.describe(head, with_examples=True)
        return Fitted(bundle, [(head, weights)], msgspec.to_builtins(summary), notes)

    @property
    def _has_image_encoder(self) -> bool:
        preprocessor = self.run.preprocessor
        return isinstance(preprocessor.spec, ImageInput) and self.run.network is None and not preprocessor.backbone

    def _fit_encoder(self) -> encoder.Encoder:
        """An encoder whose `val` holds the samples of the held-out classes."""
        run, train, held_out = self.run, self.inputs[self.is_train], self.inputs[self.is_held_out]
        spec = run.preprocessor.spec
        if isinstance(spec, ImageInput) and self._has_image_encoder:
            return gallery_image_encoder.fit(spec, train, held_out, self.targets, run.epochs)
        is_vector = isinstance(spec, ArrayInput) and len(spec.shape) == 1
        if run.network is None and (run.preprocessor.backbone or is_vector):
            # More layers, trained on the known classes, would discard just what tells new ones apart.
            return encoder.identity(train, held_out, device())
        is_val = ~self.is_train & ~self.is_held_out
        if not is_val.any():
            is_val = self.is_train
        truth = run.targets(self.enrolled[is_val])
        fitted = encoder.fit(run.preprocessor, train, self.inputs[is_val], self.targets, truth, run.network, run.epochs)
        return replace(fitted, classifier=None, val=encoder.embed(fitted.module, held_out, device()))
