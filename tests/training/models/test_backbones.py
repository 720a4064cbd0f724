import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import huggingface_hub
import numpy as np
import pytest
import safetensors.torch
import torch
import torch.nn.functional as F
import transformers
from PIL import Image
from torch import nn

from cutlayer.device.graph import Graph
from cutlayer.device.inputs.feeds import Feeder
from cutlayer.errors import InputError
from cutlayer.formats.inputs import ImageInput, TextInput
from cutlayer.training.export import resize
from cutlayer.training.models.model_files import BackboneUnavailable, ModelFiles
from cutlayer.training.models.preprocessing import Preprocessor

TRANSFORMER = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
CROP = {"crop_size": {"height": 32, "width": 32}, "do_center_crop": True}
PROCESSORS = {
    "stretch": {"image_processor_type": "ViTImageProcessor", "size": 32},
    "shorter edge": {"image_processor_type": "BitImageProcessor", "size": {"shortest_edge": 37}, **CROP},
    "crop_pct": {"feature_extractor_type": "ConvNextFeatureExtractor", "size": 32, "crop_pct": 0.875, "resample": 3},
    "stretch and crop": {"image_processor_type": "DeiTImageProcessor", "size": 40, **CROP},
    "bgr": {"image_processor_type": "MobileViTImageProcessor", "size": 36, **CROP},
    "raw": {"image_processor_type": "ViTImageProcessor", "size": 32, "do_rescale": False, "do_normalize": False},
    "nearest": {"image_processor_type": "EfficientNetImageProcessor", "size": 32, "resample": 0},
}


def photos():
    rng = np.random.default_rng(0)
    sharp = [rng.integers(0, 2, (*shape, 3), np.uint8) * 255 for shape in [(45, 101), (13, 21), (32, 32)]]
    # Some Pillows resize a tall photo's height first. That only matters where a sharp edge is clipped.
    return [*sharp, rng.integers(64, 192, (91, 51, 3), np.uint8)]


def image_model(folder, processor):
    torch.manual_seed(0)
    model = transformers.ViTModel(transformers.ViTConfig(image_size=32, patch_size=8, **TRANSFORMER)).eval()
    model.save_pretrained(folder)
    (folder / "preprocessor_config.json").write_text(json.dumps(processor))
    return model


def exported(preprocessor, samples):
    graph = Graph(preprocessor.graph(nn.Identity()).SerializeToString(), threads=1)
    feeds = Feeder(preprocessor.spec, preprocessor.tokenizer).batches(samples)
    return torch.tensor(np.concatenate([graph(inputs) for inputs in feeds]))


def embedded(preprocessor, samples):
    return torch.cat([preprocessor.backbone(*map(torch.tensor, inputs)) for inputs in preprocessor.batches(samples)])


@pytest.mark.parametrize("name", PROCESSORS)
def test_an_image_backbone_gets_the_pixels_of_its_own_processor(tmp_path, name):
    image_model(tmp_path, PROCESSORS[name])
    preprocessor = Preprocessor.choose(ImageInput(64, 48), str(tmp_path), None)
    processor = transformers.AutoImageProcessor.from_pretrained(tmp_path)
    expected = processor([Image.fromarray(photo) for photo in photos()], return_tensors="pt").pixel_values
    [(pixels,)] = preprocessor.batches(photos())
    colours = preprocessor.backbone.colours
    assert ((colours(torch.tensor(pixels)) - expected) / colours.scale).abs().max() < 1.01


def test_size_scales_the_resize_and_the_crop_inside_the_graph(tmp_path):
    model = image_model(tmp_path, PROCESSORS["shorter edge"] | {"size": {"shortest_edge": 40}})
    preprocessor = Preprocessor.choose(ImageInput(64, 48), str(tmp_path), 16)
    processor = transformers.AutoImageProcessor.from_pretrained(tmp_path, size={"shortest_edge": 20}, crop_size=16)
    pixels = processor([Image.fromarray(photo) for photo in photos()], return_tensors="pt").pixel_values
    expected = model(pixels, interpolate_pos_encoding=True).last_hidden_state
    assert preprocessor.spec == ImageInput(16, 16)
    torch.testing.assert_close(exported(preprocessor, photos())[:, :8], expected[:, 0], atol=0.01, rtol=0)


def test_a_very_long_strip_is_not_enlarged_whole():
    front = Graph(resize.front(resize.Recipe((224, 224), 256, Image.BICUBIC)).SerializeToString())
    strip = np.zeros((1, 1, 1_000_000, 3), np.uint8)
    strip[:, :, 499_990:500_010] = 200
    assert (front({"x": strip}) == 200).all()


@pytest.mark.parametrize(
    "change", [{"do_center_crop": False}, {"resample": 1}, {"size": {"shortest_edge": 20}}, {"do_resize": False}]
)
def test_a_processor_that_the_graph_cannot_repeat_is_refused(tmp_path, change):
    image_model(tmp_path, PROCESSORS["shorter edge"] | change)
    with pytest.raises(InputError, match="cannot repeat"):
        Preprocessor.choose(ImageInput(64, 48), str(tmp_path), None)


def test_a_backbone_with_missing_weights_is_refused(tmp_path):
    config = image_model(tmp_path, PROCESSORS["stretch"]).config
    config.num_hidden_layers = 2
    config.save_pretrained(tmp_path)
    with pytest.raises(InputError, match="would be random"):
        Preprocessor.choose(ImageInput(64, 48), str(tmp_path), None)


TEXTS = ["a b", "C a b d d a", "b"]


def text_model(folder, pooling, after=(), files=None):
    """Saves a tiny sentence-transformers model. Returns a function that gives one text's token vectors."""
    torch.manual_seed(0)
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "query", ":", *"abcd"]
    vocabulary = {word: index for index, word in enumerate(words)}
    tokenizer = transformers.BertTokenizer(vocab=vocabulary, do_lower_case=False, model_max_length=16)
    model = transformers.BertModel(transformers.BertConfig(vocab_size=len(words), **TRANSFORMER)).eval()
    tokenizer.save_pretrained(folder)
    model.save_pretrained(folder)
    kinds = ["Transformer", "Pooling", *after]
    modules = [{"path": kind, "type": f"sentence_transformers.models.{kind}"} for kind in kinds]
    modules[0]["path"] = ""
    for name, contents in {"modules.json": modules, "Pooling/config.json": pooling, **(files or {})}.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(json.dumps(contents))
    return lambda text, **options: model(**tokenizer(text, return_tensors="pt", **options)).last_hidden_state[0]


def weighted_mean(states):
    weights = torch.arange(1.0, len(states) + 1)
    return weights @ states / weights.sum()


@pytest.mark.parametrize(
    ("pooling", "pool"),
    [
        ({"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}, lambda states: states[0]),
        ({"pooling_mode_mean_tokens": True}, lambda states: states.mean(0)),
        ({"pooling_mode_mean_sqrt_len_tokens": True}, lambda states: states.sum(0) / len(states) ** 0.5),
        ({"pooling_mode": "weightedmean"}, weighted_mean),
        ({"pooling_mode": ["lasttoken", "max"]}, lambda states: torch.cat([states[-1], states.amax(0)])),
    ],
)
def test_a_text_backbone_pools_as_its_configuration_asks(tmp_path, pooling, pool):
    states = text_model(tmp_path, pooling)
    preprocessor = Preprocessor.choose(TextInput(4), str(tmp_path), None)
    torch.testing.assert_close(embedded(preprocessor, TEXTS), torch.stack([pool(states(text)) for text in TEXTS]))


def test_the_prompt_case_length_and_dense_layer_are_inside_the_bundle(tmp_path):
    files = {
        "sentence_bert_config.json": {"max_seq_length": 8, "do_lower_case": True},
        "config_sentence_transformers.json": {"prompts": {"query": "Query: "}, "default_prompt_name": "query"},
        "Dense/config.json": {"in_features": 16, "out_features": 3, "activation_function": "torch.nn.Tanh"},
    }
    pooling = {"pooling_mode": ["mean", "lasttoken"], "include_prompt": False}
    states = text_model(tmp_path, pooling, ["Dense", "Normalize"], files)
    dense = nn.ModuleDict({"linear": nn.Linear(16, 3)})
    safetensors.torch.save_model(dense, tmp_path / "Dense" / "model.safetensors")
    tokens = [states("query: " + text.lower(), truncation=True, max_length=8) for text in TEXTS]
    pooled = torch.stack([torch.cat([vectors[3:].mean(0), vectors[-1]]) for vectors in tokens])
    preprocessor = Preprocessor.choose(TextInput(128, column="query"), str(tmp_path), None)
    assert preprocessor.spec == TextInput(8, column="query")
    torch.testing.assert_close(exported(preprocessor, TEXTS), F.normalize(dense.linear(pooled).tanh()))


def test_an_unknown_module_is_refused(tmp_path):
    text_model(tmp_path, {}, ["LSTM"])
    with pytest.raises(InputError, match="Transformer, Pooling, LSTM"):
        Preprocessor.choose(TextInput(128), str(tmp_path), None)


@pytest.fixture
def cache_without_hub(tmp_path, monkeypatch):
    """The folder in an empty cache where `some/model` would lie, with the hub at a port that refuses connections."""
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        template = f"http://127.0.0.1:{closed.getsockname()[1]}/{{repo_id}}/resolve/{{revision}}/{{filename}}"
        monkeypatch.setattr(huggingface_hub.constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
        model = tmp_path / "models--some--model"
        (model / "refs").mkdir(parents=True)
        (model / "refs" / "main").write_text("0" * 40)
        yield model / "snapshots" / ("0" * 40)


def test_without_the_hub_a_backbone_comes_from_the_cache_or_is_unavailable(cache_without_hub):
    with pytest.raises(BackboneUnavailable, match="refused"):
        Preprocessor.choose(ImageInput(64, 48), "some/model", None)
    image_model(cache_without_hub, PROCESSORS["stretch"])
    assert Preprocessor.choose(ImageInput(64, 48), "some/model", None).spec == ImageInput(32, 32)


def test_a_file_that_a_mirror_answers_with_a_bare_404_is_missing(cache_without_hub, monkeypatch):
    class Mirror(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_error(404)

    with HTTPServer(("127.0.0.1", 0), Mirror) as mirror:
        threading.Thread(target=mirror.serve_forever, daemon=True).start()
        template = f"http://127.0.0.1:{mirror.server_port}/{{repo_id}}/resolve/{{revision}}/{{filename}}"
        monkeypatch.setattr(huggingface_hub.constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        try:
            assert ModelFiles("some/model").json("modules.json") is None
        finally:
            mirror.shutdown()


def test_a_cache_that_lacks_the_pooling_settings_is_not_taken_for_mean_pooling(cache_without_hub):
    text_model(cache_without_hub, {"pooling_mode": "cls"})
    (cache_without_hub / "modules.json").unlink()
    with pytest.raises(BackboneUnavailable):
        Preprocessor.choose(TextInput(128), "some/model", None)
