"""Hugging Face and timm models, from the hub or a folder, with samples prepared as their own processors do."""

import importlib.util
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor, nn

from cutlayer.errors import InputError
from cutlayer.formats.inputs import AudioInput, ImageInput, Input, TextInput
from cutlayer.training.cutting import hub_sounds, sources
from cutlayer.training.cutting.sources import Source
from cutlayer.training.data.dataset import kind
from cutlayer.training.export import halves
from cutlayer.training.models import backbones, image_backbones, text_backbones
from cutlayer.training.models.model_files import ModelFiles
from cutlayer.training.models.preprocessing import Preprocessor
from cutlayer.training.options import Output

# For each kind of input: the arguments that may take it, and the class that loads a model with its classifier.
_KINDS = {
    "image": (["pixel_values"], "AutoModelForImageClassification"),
    "text": (["input_ids"], "AutoModelForSequenceClassification"),
    "audio": (["input_values", "input_features"], "AutoModelForAudioClassification"),
}
_CLASSIFIERS = ("ImageClassification", "AudioClassification", "SequenceClassification")
_PROBE_TEXT = "It was a fine film."
_PROBE_PADDING = 8


class _Images(nn.Module):
    """A model's logits, or else its embedding: its pooled output, or its first token where it has no trained pooler."""

    def __init__(self, backbone: image_backbones.ImageBackbone, has_pooler: bool) -> None:
        super().__init__()
        self.model, self.colours, self.options = backbone.model, backbone.colours, backbone.options
        self.has_pooler = has_pooler

    def forward(self, pixels: Tensor) -> Tensor:
        output = self.model(pixel_values=self.colours(pixels), **self.options)
        values: Tensor | None = output.get("logits", output.get("pooler_output") if self.has_pooler else None)
        if values is not None:
            return values.flatten(1)
        states: Tensor = output.last_hidden_state
        return states[:, 0] if states.ndim == 3 else states.mean((2, 3))


class _TextClassifier(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, ids: Tensor, mask: Tensor) -> Tensor:
        logits: Tensor = self.model(input_ids=ids, attention_mask=mask).logits
        return logits


class _LastTokenClassifier(nn.Module):
    """A decoder's classifier. The model itself finds the last token by the ids, which the server does not get."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model, self.pooling = model, text_backbones.Pooling(["lasttoken"])

    def forward(self, ids: Tensor, mask: Tensor) -> Tensor:
        states = self.model.base_model(input_ids=ids, attention_mask=mask, use_cache=False).last_hidden_state
        logits: Tensor = self.model.score(self.pooling(states, mask))
        return logits


@torch.no_grad()
def _text_classifier(model: Any, files: ModelFiles) -> nn.Module:
    """The model behind ids and a mask, provided that it then gives its own answers.

    The table could not show that it does not, since the unsplit model's row comes from the same module.
    """
    module = (_LastTokenClassifier if hasattr(model, "score") else _TextClassifier)(model).eval()
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(files.name, **files.options)
    forms = [tokenizer(_PROBE_TEXT, return_tensors="pt")]
    ids = forms[0].input_ids
    tokens = ids.shape[1] + _PROBE_PADDING
    # Padding moves some models' answers a little, and they are trained and used with it.
    if tokenizer.pad_token is not None:
        forms.append(tokenizer(_PROBE_TEXT, padding="max_length", max_length=tokens, return_tensors="pt"))
    ours = module(sources.pad_tokens(ids, tokens), sources.pad_tokens(torch.ones_like(ids), tokens))
    if not any(torch.allclose(ours, model(**form).logits, rtol=1e-2, atol=1e-3) for form in forms):
        raise InputError(
            f"{files.name} answers differently when it gets only a text's ids, with padding after them, "
            "as a cut must give them. Choose another model, or split this one by hand with `package`."
        )
    return module


def load(model: str | Path | nn.Module, spec: Input, size: int | None) -> Source:
    """The model of this name or folder. One that is already loaded takes only its processor from where it came."""
    name = str(getattr(model, "name_or_path", model))
    if kind(spec) not in _KINDS:
        raise InputError(f"{name} cannot take {kind(spec)} samples. For those, pass an nn.Module to `cut` in Python.")
    with backbones.loading(name) as files:
        if isinstance(model, nn.Module):
            loaded: Any = halves.private_copy(model, "model")
            loaded.set_attn_implementation("eager")
            has_pooler = True
        else:
            loaded, has_pooler = _pretrained(files, kind(spec))
        classifies = _classifies(loaded.config.model_type, [type(loaded).__name__], loaded.config.num_labels)
        source = _prepared(loaded, files, spec, size, classifies, has_pooler)
    if not classifies:
        return replace(source, output="numbers")
    labels = [loaded.config.id2label[i] for i in range(loaded.config.num_labels)]
    return replace(source, output=_output(loaded.config), labels=labels)


def _classifies(model_type: str | None, architectures: list[str], labels: int) -> bool:
    if model_type in (None, "timm_wrapper") and not architectures:
        return labels > 0
    # More may follow, as in DeiTForImageClassificationWithTeacher.
    return any(classifier in name for name in architectures for classifier in _CLASSIFIERS)


def _pretrained(files: ModelFiles, input_kind: str) -> tuple[Any, bool]:
    """The model with its classifier, if it was saved with one, and whether it has the weights of its pooler."""
    config = files.json("config.json") or {}
    if "pretrained_cfg" in config and importlib.util.find_spec("timm") is None:
        raise InputError(f"{files.name} is a timm model, which needs timm. Run: pip install timm")
    input_names, classifier = _KINDS[input_kind]
    classifies = _classifies(config.get("model_type"), config.get("architectures") or [], config.get("num_classes", 0))
    loader = getattr(transformers, classifier) if classifies else transformers.AutoModel
    model, missing = backbones.pretrained(loader, files, input_names, input_kind)
    return model, not any("pooler" in key for key in missing)


def _prepared(model: Any, files: ModelFiles, spec: Input, size: int | None, classifies: bool, pooler: bool) -> Source:
    if isinstance(spec, TextInput):
        embedder, spec, tokenizer = text_backbones.build(model, files, spec)
        module = _text_classifier(model, files) if classifies else embedder
        return Source(module, Preprocessor(spec, tokenizer=tokenizer))
    if isinstance(spec, AudioInput):
        return hub_sounds.source(model, files, spec, size, classifies)
    assert isinstance(spec, ImageInput)
    if model.config.model_type == "timm_wrapper":
        return sources.from_timm(model.timm_model, model.config.pretrained_cfg, size)
    backbone, recipe = image_backbones.build(model, files, size)
    return Source(_Images(backbone, pooler), Preprocessor(recipe.spec, recipe=recipe))


def _output(config: Any) -> Output:
    if config.problem_type == "multi_label_classification":
        return "tags"
    return "numbers" if config.problem_type == "regression" or config.num_labels == 1 else "class"
