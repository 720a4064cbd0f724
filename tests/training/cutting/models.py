"""Tiny models and data to cut."""

import json

import numpy as np
import torch
import torch.nn.functional as F
import transformers
from PIL import Image
from sklearn.datasets import load_digits
from torch import nn

from cutlayer.device.extractor import Extractor
from cutlayer.formats.bundle import Bundle
from cutlayer.formats.release import Release
from cutlayer.heads import served

WORDS = ["good", "fine", "great", "bad", "poor", "awful", "the", "film", "was", "very", "and", "so"]
TRANSFORMER = {"hidden_size": 16, "num_hidden_layers": 3, "num_attention_heads": 2, "intermediate_size": 16}


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.layers = nn.Sequential(nn.Conv2d(width, width, 3, padding=1), nn.BatchNorm2d(width), nn.ReLU(inplace=True))

    def forward(self, x):
        return x + self.layers(x)


def convolutional(outputs=10):
    torch.manual_seed(0)
    blocks = nn.Sequential(Block(8), Block(8), Block(8))
    top = [nn.MaxPool2d(2), nn.Flatten(), nn.Linear(8 * 16, 32), nn.ReLU(), nn.Linear(32, outputs)]
    return nn.Sequential(nn.Conv2d(1, 8, 3, padding=1), blocks, *top)


def teach(model, answer, labels, steps=80):
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(steps):
        rows = torch.randint(len(labels), (48,))
        optimizer.zero_grad()
        F.cross_entropy(answer(rows), labels[rows]).backward()
        optimizer.step()
    return model.eval()


def digits():
    found = load_digits()
    order = np.random.default_rng(0).permutation(len(found.target))[:700]
    return (found.images[order, None] / 16).astype(np.float32), found.target[order]


def resnet(folder):
    torch.manual_seed(0)
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[16, 128], depths=[2, 2], num_labels=5)
    return _with_processor(transformers.ResNetForImageClassification(config), folder)


def vit(folder):
    torch.manual_seed(0)
    config = transformers.ViTConfig(image_size=32, patch_size=8, initializer_range=0.2, **TRANSFORMER)
    return _with_processor(transformers.ViTModel(config), folder)


def _with_processor(model, folder):
    model.eval().save_pretrained(folder)
    (folder / "preprocessor_config.json").write_text(
        json.dumps({"image_processor_type": "ViTImageProcessor", "size": 32})
    )
    return model


def photos(folder, count=120):
    """A folder of classes, whose photos differ in size and lean toward their class's colour."""
    rng = np.random.default_rng(0)
    for i in range(count):
        pixels = rng.integers(0, 150, (4, 4, 3), np.uint8)
        pixels[..., i % 3] += 100
        (subfolder := folder / ("red", "green", "blue")[i % 3]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).resize((40 + i % 2 * 9, 36)).save(subfolder / f"{i}.png")
    return folder


def reviews(count=400):
    """Texts of 1 to 12 words, and whether the one word that judges the film is kind."""
    rng = np.random.default_rng(0)
    verdicts = rng.integers(6, size=count)
    texts = [" ".join(rng.permutation([WORDS[i], *rng.choice(WORDS[6:], rng.integers(12))])) for i in verdicts]
    return texts, (verdicts < 3).astype(int)


def bert(folder):
    torch.manual_seed(0)
    vocabulary = {word: i for i, word in enumerate(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS])}
    tokenizer = transformers.BertTokenizer(vocab=vocabulary)
    config = transformers.BertConfig(vocab_size=len(vocabulary), id2label={0: "harsh", 1: "kind"}, **TRANSFORMER)
    model = transformers.BertForSequenceClassification(config)
    tokenizer.save_pretrained(folder)
    model.eval().save_pretrained(folder)
    return model, tokenizer


def answers(folder, samples):
    """The features that a device makes of these samples, and a worker's answers with the two best labels."""
    release = Release.open(folder)
    head, features = release.index.heads[0], Extractor(Bundle.read(release.bundle())).extract(samples)
    return features, served.load(head, release.weights(head), release.index.features, "cpu")(features, 2)
