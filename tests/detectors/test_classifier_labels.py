"""`classifier()` on small local models with fixed outputs. They need torch, and no download."""

import math

import pytest

from aiceberg_hooks import AicebergContext, ConfigError
from aiceberg_hooks.detectors import classifier

from support.harness import REFUSAL, AgentHarness, build_default_hooks

pytestmark = pytest.mark.hub
MULTI_LABEL = "multi_label_classification"


@pytest.fixture
def save_model(tmp_path):
    """Return a function that saves a model whose logits are constant, and returns its directory."""
    import tokenizers
    import torch
    import transformers

    def save(logits, model_type="bert", **options):
        vocabulary = {"[UNK]": 0, "[PAD]": 1, "word": 2}
        backend = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "[UNK]"))
        backend.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
        tokenizer = transformers.PreTrainedTokenizerFast(
            tokenizer_object=backend, pad_token="[PAD]"
        )
        config = transformers.AutoConfig.for_model(
            model_type,
            vocab_size=3,
            hidden_size=4,
            num_hidden_layers=1,
            num_attention_heads=1,
            intermediate_size=4,
            id2label=dict(enumerate(logits)),
            **options,
        )
        model = transformers.AutoModelForSequenceClassification.from_config(config)
        head = getattr(model.classifier, "out_proj", model.classifier)
        head.weight.data.zero_()
        head.bias.data = torch.tensor(list(logits.values()), dtype=torch.float)
        model.save_pretrained(tmp_path / "model")
        tokenizer.save_pretrained(tmp_path / "model")
        return tmp_path / "model"

    return save


def get_signals(detector, text="word"):
    return AicebergContext(detectors=[detector]).check(text).signals


@pytest.mark.parametrize("benign,harmful", [("safe", "not_safe"), ("compliant", "non_compliant")])
def test_exclusive_labels_must_be_named(save_model, benign, harmful):
    directory = save_model({benign: 0, harmful: 5})
    for labels in (None, {}, {benign: "a", harmful: "b"}):
        with pytest.raises(ConfigError, match=f"labels=.*{benign}.*{harmful}"):
            classifier(directory, labels)
    assert get_signals(classifier(directory, {harmful: "harm"})) == ["harm"]
    assert get_signals(classifier(save_model({benign: 5, harmful: 0}), {harmful: "harm"})) == []


def test_every_label_of_a_multi_label_model_counts(save_model):
    directory = save_model({"LABEL_0": 5, "LABEL_1": -5}, problem_type=MULTI_LABEL)
    assert get_signals(classifier(directory)) == ["classifier.label_0"]


def test_exclusive_harmful_labels_are_summed(save_model):
    directory = save_model({"ok": math.log(0.04), "hate": math.log(0.48), "spam": math.log(0.48)})
    ctx = AicebergContext(detectors=[classifier(directory, {"hate": "hate", "spam": "spam"})])
    assert AgentHarness(build_default_hooks(ctx), ["ok"]).send_message("word").text == REFUSAL
    assert get_signals(classifier(directory, {"hate": "hate"})) == []


def test_independent_labels_are_not_summed(save_model):
    directory = save_model({"hate": -0.1, "spam": -0.1}, problem_type=MULTI_LABEL)
    assert get_signals(classifier(directory)) == []


@pytest.mark.parametrize("model_type", ["bert", "roberta"])
def test_windows_fit_max_position_embeddings(save_model, model_type):
    directory = save_model({"ok": 0, "harm": 5}, model_type, max_position_embeddings=32)
    text = "word " * 199 + "word"
    findings = sorted(classifier(directory, {"harm": "harm"})([text])[0])
    assert (findings[0].start, findings[-1].end) == (0, len(text)) and len(findings) > 6
