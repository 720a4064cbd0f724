"""What the training of classifiers and of galleries share: the inputs of a run, its summary and its bundle."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import msgspec
import numpy as np
import torch
from torch import Tensor, nn

from cutlayer.formats.bundle import Bundle, ScoredHead
from cutlayer.formats.features import Array, FeatureSpec
from cutlayer.formats.release import HeadSpec
from cutlayer.training import progress
from cutlayer.training.auditor import attackers, leaks, plans
from cutlayer.training.data.dataset import Dataset, Labels, joint
from cutlayer.training.data.splits import Split
from cutlayer.training.export import weight_precision
from cutlayer.training.fit import code_search, contrastive, encoder, loops
from cutlayer.training.fit.targets import AnyTargets, Targets
from cutlayer.training.models.preprocessing import Preprocessor
from cutlayer.training.options import FALSE_ACCEPTS, Rule
from cutlayer.training.tasks.task import Floor, VectorTask

_LEAK_SAMPLES = 3000


def device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Make training repeatable, and leave the caller's random state as it was."""
    # A GPU whose driver is too old is counted although it is not available, and asking for its state would fail.
    gpus = range(torch.cuda.device_count() if torch.cuda.is_available() else 0)
    with torch.random.fork_rng(gpus), torch.backends.cudnn.flags(enabled=True, deterministic=True):
        torch.manual_seed(seed)
        yield


@dataclass(frozen=True)
class Fitted:
    bundle: Bundle
    heads: list[tuple[HeadSpec, bytes]]
    summary: dict[str, Any]
    notes: Sequence[str] = ()


@dataclass(frozen=True)
class Run:
    """The samples and the user's choices. `features` is None where training is to choose their size.

    Classes are in `labels`. For tags or numbers that is empty, and `task` is set.
    """

    data: Dataset
    labels: list[Labels]
    parts: Split
    preprocessor: Preprocessor
    network: nn.Module | None
    features: FeatureSpec | None
    epochs: int | None
    rule: Rule
    seed: int
    task: VectorTask | None = None
    false_accepts: float = FALSE_ACCEPTS

    def inputs(self, index: Array) -> Array:
        """What the encoder takes for these samples."""
        return self.preprocessor.prepare(self.data, index, device())

    def targets(self, index: Array) -> Targets:
        ids = torch.tensor(np.stack([task.ids[index] for task in self.labels], axis=1), device=device())
        return Targets(ids, [len(task.names) for task in self.labels])

    def private_ids(self) -> Tensor | None:
        """The training samples' private values, as [rows, labels]."""
        columns = [plans.secrets(self.data, column, self.parts.train)[0].ids for column in self.data.columns.private]
        return torch.tensor(np.stack(columns, axis=1), device=device()) if columns else None

    def leak_probe(self, val: Array) -> code_search.Probe:
        """A quick audit of validation features, which gives each private label's excess."""
        rows = np.sort(np.random.default_rng(self.seed).permutation(len(val))[:_LEAK_SAMPLES])
        if self.task is None:
            known = Floor.of_classes(joint([labels.ids[val[rows]] for labels in self.labels]))
        else:
            known = self.task.floor(self.task.truth[val[rows]])
        floors = {}
        for column in self.data.columns.private:
            secret = plans.secrets(self.data, column, val[rows])[0]
            if plan := plans.plan(self.data, secret, val[rows], known.classes, self.seed):
                floors[column] = plan, leaks.quick(leaks.floor_view(known), plan)

        def probe(features: Array, spec: FeatureSpec) -> dict[str, float]:
            view = attackers.view(features[rows], spec)
            return {column: round(leaks.quick(view, plan) - floor, 4) for column, (plan, floor) in floors.items()}

        return probe

    def summary(
        self,
        trained: encoder.Encoder,
        chosen: code_search.Candidate,
        tried: list[code_search.Candidate],
        targets: AnyTargets,
        parts: Split,
    ) -> dict[str, Any]:
        """How training went, as `training` in report.json."""
        outcome, bottleneck = chosen.outcome, chosen.bottleneck
        bits = bottleneck.features.bits
        progress.say(f"Bits per sample: {bits:,.6g}. The extractor's loop was ended by its {outcome.ended_by}.")
        candidates = [
            {
                "features": candidate.bottleneck.features,
                "bits": candidate.bottleneck.features.bits,
                "accuracy": round(candidate.accuracy, 4),
                "excess": candidate.leaks,
                "declustered": candidate.declustered,
                "chosen": candidate is chosen,
            }
            for candidate in sorted(tried, key=lambda candidate: candidate.bottleneck.features.bits)
        ]
        return {
            "seed": self.seed,
            "samples": {"train": len(parts.train), "val": len(parts.val)},
            "trunk_epochs": round(trained.epochs, 1),
            "rule": self.rule,
            "extractor": outcome,
            "candidates": candidates,
            "distances": contrastive.histograms(
                loops.send(bottleneck, trained.train) * bottleneck.step, targets.joint, self.rule.margin
            ),
        }

    def bundle(
        self,
        layers: nn.Module,
        trained: encoder.Encoder,
        chosen: code_search.Candidate,
        val: Array,
        scored: Sequence[ScoredHead] = (),
    ) -> tuple[Bundle, dict[str, float]]:
        """The smallest bundle of `layers` that gives the features of training for the samples `val`, and its precision.

        With `scored` heads, `layers` returns their scores as a second output.
        """
        expected = loops.send(chosen.bottleneck, trained.val).cpu().numpy()
        progress.say("Exporting the extractor...")
        model = self.preprocessor.graph(layers, ("values", "scores") if scored else ("values",))
        spec, tokenizer, features = self.preprocessor.spec, self.preprocessor.tokenizer, chosen.bottleneck.features
        bundle, precision = weight_precision.smallest(model, spec, tokenizer, features, self.data, val, expected)
        manifest = msgspec.structs.replace(bundle.manifest, scores=list(scored))
        return replace(bundle, manifest=manifest), precision
