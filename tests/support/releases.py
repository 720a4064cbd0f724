"""Small releases, and their heads run directly for comparison."""

import numpy as np
import torch

from cutlayer.formats.inputs import Column, TableInput
from cutlayer.formats.release import HeadSpec, Release, digest
from cutlayer.heads import modules, served, torch_runtime

DIM = 6
LABELS = ["cat", "café ☕", "<img src=x onerror=alert(1)>", "=1+1", 'say "hi"\n', "dog", "emu"]
# First features that make the stand-in head misbehave. SLEEP takes its seconds from the second.
POISON, RAISE, SLEEP, HUNGRY = 6001.0, 6002.0, 6003.0, 6004.0


def packaged(folder, seed=0):
    """Twelve numbers to six floats, and an exported head."""
    from cutlayer.training import package

    torch.manual_seed(seed)
    extractor, head = torch.nn.Linear(12, DIM), torch.nn.Linear(DIM, len(LABELS))
    package(extractor, head, example=torch.randn(4, 12), labels=LABELS, out=folder)
    return folder


def with_heads(source, folder, seed=0, names=("default",), weights=None):
    """The same extractor, with built-in heads of random weights."""
    import safetensors.torch

    torch.manual_seed(seed)
    release, made = Release.open(source), []
    for name in names:
        data = weights or safetensors.torch.save(modules.Mlp(release.index.features, [16], len(LABELS)).state_dict())
        made.append((HeadSpec(name, "mlp", LABELS, digest(data), {"hidden": [16]}), data))
    Release.write(folder, release.bundle(), release.index.features, made)
    return folder


def for_table(source, folder, columns):
    """The same heads, with an extractor that takes these columns of a table."""
    from cutlayer.training.export import onnx_export

    release, spec = Release.open(source), TableInput([Column(name) for name in columns])
    graph = onnx_export.to_onnx(torch.nn.Linear(len(columns), DIM), {"x": np.zeros((2, len(columns)), np.float32)})
    bundle = onnx_export.make_bundle(graph, spec, release.index.features).write()
    heads = [(head, release.weights(head)) for head in release.index.heads]
    Release.write(folder, bundle, release.index.features, heads)
    return folder


class Direct:
    """A release's head, run in this process."""

    def __init__(self, folder, head=0):
        release = Release.open(folder)
        self.spec, self.features = release.index.heads[head], release.index.features
        self.module = modules.build(self.spec, release.weights(self.spec), self.features)

    def scores(self, rows):
        rank = served.serve(torch_runtime.in_torch(self.module), self.spec)
        scores, indices = rank(np.array(rows, self.features.dtype), len(self.spec.labels))
        return [
            {self.spec.labels[index]: score for score, index in zip(*row, strict=True)}
            for row in zip(scores.tolist(), indices.tolist(), strict=True)
        ]

    def check(self, rows, results, tolerance=1e-4):
        for expected, result in zip(self.scores(rows), results, strict=True):
            assert expected[result["label"]] >= max(expected.values()) - tolerance, (expected, result)
            assert result["top"][0] == {"label": result["label"], "score": result["score"]}
            assert all(abs(expected[top["label"]] - top["score"]) <= tolerance for top in result["top"])


def rows(count, seed=0):
    return (np.random.default_rng(seed).normal(size=(count, DIM)) * 3).astype("float32").tolist()
