"""Made-up sounds that are not speech."""

import io

import numpy as np
import soundfile

EVENTS = ("rising", "falling", "knocks")
STEADY = ("hum", "hiss")


def sound(kind, rng, rate=16_000, seconds=None):
    """One sound of this kind. Its pitch, length and loudness vary."""
    seconds = seconds or (0.4 if kind in STEADY else rng.uniform(0.2, 0.35))
    time, pitch = np.arange(round(seconds * rate)) / rate, rng.uniform(400, 900)
    if kind == "hiss":
        x = rng.normal(size=len(time)) / 4
    elif kind == "hum":
        x = sum(np.sin(2 * np.pi * n * pitch / 4 * time) / (2 * n) for n in (1, 2, 3))
    elif kind == "knocks":
        x = np.sin(2 * np.pi * pitch * time) * np.exp(-40 * (time % (seconds / 3)))
    else:
        sweep = time / seconds if kind == "rising" else 1 - time / seconds
        x = np.sin(2 * np.pi * np.cumsum(pitch * (1 + 1.5 * sweep)) / rate) * np.sin(np.pi * time / seconds)
    return rng.uniform(0.1, 0.6) * x


def in_a_room(x, rng, rate=16_000, before=0.7, after=0.5):
    """The sound with time around it, and noise 30 dB down throughout."""
    padded = np.pad(x, (round(before * rate), round(after * rate)))
    return padded + rng.normal(size=len(padded)) * x.std() / 30


def saved(x, rate, form="WAV", subtype=None):
    soundfile.write(buffer := io.BytesIO(), x, rate, format=form, subtype=subtype)
    return buffer.getvalue()


def write_classes(folder, kinds, count, rate=16_000):
    """A subfolder of WAV files for each kind."""
    rng = np.random.default_rng(0)
    for kind in kinds:
        (folder / kind).mkdir(parents=True)
        for i in range(count):
            soundfile.write(folder / kind / f"{i}.wav", sound(kind, rng, rate), rate)
    return folder


def tiny_hub_model(folder, family, classifies):
    """The folder of a Hugging Face model of sound with random weights, so that no test needs a model hub."""
    import torch
    import transformers

    layers = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    if family == "wav2vec2":
        processor = transformers.Wav2Vec2FeatureExtractor()
        convolutions = {"conv_dim": [8, 8], "conv_stride": [20, 16], "conv_kernel": [40, 16]}
        sizes = layers | convolutions | {"num_conv_pos_embeddings": 4, "num_conv_pos_embedding_groups": 2}
    elif family == "whisper":
        processor = transformers.WhisperFeatureExtractor(chunk_length=1)
        half = {"layers": 2, "attention_heads": 2, "ffn_dim": 32}
        sizes = {f"{part}_{name}": size for part in ("encoder", "decoder") for name, size in half.items()}
        sizes |= {"d_model": 16, "max_source_positions": 50, "init_std": 0.2}
    else:
        processor = transformers.ASTFeatureExtractor(num_mel_bins=32, max_length=48)
        sizes = layers | {"num_mel_bins": 32, "max_length": 48}
    config = transformers.AutoConfig.for_model(family, id2label=dict(enumerate(STEADY)), initializer_range=0.2, **sizes)
    torch.manual_seed(0)
    loader = transformers.AutoModelForAudioClassification if classifies else transformers.AutoModel
    loader.from_config(config).save_pretrained(folder)
    processor.save_pretrained(folder)
    return str(folder)
