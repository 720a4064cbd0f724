import pytest
import torch
import transformers

from cutlayer.errors import InputError
from cutlayer.formats.inputs import ImageInput, TextInput
from cutlayer.training.cutting import graphs, hub_sources
from cutlayer.training.cutting.places import Survey
from tests.training.cutting import models

TEXTS = TextInput(max_tokens=16)


def with_tokenizer(model, folder):
    tokenizer = models.bert(folder)[1]
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer.backend_tokenizer, pad_token="[MASK]", padding_side="left"
    )
    tokenizer.save_pretrained(folder)
    model.eval().save_pretrained(folder)
    return tokenizer


def test_a_decoder_s_halves_give_its_own_answers_for_texts_of_any_length(tmp_path):
    config = transformers.GPT2Config(vocab_size=17, n_embd=16, n_layer=2, n_head=2, pad_token_id=4)
    model = transformers.GPT2ForSequenceClassification(config)
    tokenizer, texts = with_tokenizer(model, tmp_path), ["good", "the film was very bad"]
    source = hub_sources.load(tmp_path, TEXTS, None)
    ids, mask = next(source.batches(texts))
    survey = Survey(graphs.trace(source.module, [ids, mask]), [ids, mask])
    halves = survey.halves(survey.default())
    own = torch.cat([model(**tokenizer(text, return_tensors="pt")).logits for text in texts])
    assert survey.default().name == "transformer.h.0"
    torch.testing.assert_close(halves.top(halves.rest(halves.front(ids, mask), mask)[1]), own)


def test_a_model_that_would_answer_from_the_padding_is_refused(tmp_path):
    torch.manual_seed(0)
    config = transformers.XLNetConfig(vocab_size=17, d_model=16, n_layer=2, n_head=2, d_inner=16, initializer_range=0.2)
    with_tokenizer(transformers.XLNetForSequenceClassification(config), tmp_path)
    with pytest.raises(InputError, match="answers differently"):
        hub_sources.load(tmp_path, TEXTS, None)


def test_a_classifier_with_a_longer_name_keeps_its_classes(tmp_path):
    models.vit(tmp_path)
    config = transformers.DeiTConfig(image_size=32, patch_size=8, num_labels=3, **models.TRANSFORMER)
    model = transformers.DeiTForImageClassificationWithTeacher(config).eval()
    model.save_pretrained(tmp_path)
    source, pixels = hub_sources.load(tmp_path, ImageInput(32, 32), None), torch.rand(2, 3, 32, 32)
    assert (source.output, len(source.labels)) == ("class", 3)
    torch.testing.assert_close(source.module(pixels * 255), model(pixels * 2 - 1).logits)
