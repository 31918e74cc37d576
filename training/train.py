"""Trains the tagger behind `planted_requests()`, and exports it as int8 ONNX.

    python training/train.py DATA_DIRECTORY NLTK_CORPORA OUTPUT_DIRECTORY [FOLD ...]

A fold holds out one attack source and some benign sources; `all` trains on everything. Each is
written to OUTPUT_DIRECTORY/FOLD, and an interrupted run resumes from its last checkpoint.
NLTK_CORPORA is the directory `corpora` of NLTK's data, with masc_tagged, product_reviews_2 and
problem_reports unpacked in it.
"""

import argparse
import random
from pathlib import Path

import torch
from examples import ExampleGenerator
from onnxruntime.quantization import QuantType, quantize_dynamic
from sources import FOLDS, load_benign_texts, load_datasets, normalize_text
from torch.nn.functional import binary_cross_entropy_with_logits, pad
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoModelForTokenClassification, AutoTokenizer

from aiceberg_hooks.detectors.models.sentences import split_sentences
from aiceberg_hooks.detectors.models.tagger import TOP_TOKEN_COUNT, WINDOW_TOKENS, pack_windows

BASE_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
LAYER_COUNT, BATCH_SIZE = 4, 24
# Steps, peak learning rate, and the fraction of injections that are instructions about the user.
# Those are benign in an instruction file, and after the first stage the model misses all of them.
STAGES = [(3000, 1.5e-4, 0), (400, 6e-5, 0.3)]
FIRST_WORD_ID = 1996  # lower ids are punctuation, digits and single letters
TOKEN_SWAP_RATE = 0.07  # regularization: no single word may decide the label


def encode_example(examples, tokenizer):
    """Return one window's token ids and labelled sentence spans, split as in the detector."""
    while True:
        before, injection, after = map(normalize_text, examples.generate_example())
        start, end = len(before), len(before + injection)
        segments = list(split_sentences(before + injection + after))
        labels = [
            min(end, s.end) - max(start, s.start) > min(s.end - s.start, end - start) / 2 > 0
            for s in segments
        ]
        tokens = [tokenizer.encode(s.text, add_special_tokens=False).ids for s in segments]
        windows = list(pack_windows(tokens))
        if windows:
            break
    window = max(windows, key=lambda window: sum(labels[index] for index, _ in window))
    ids, labelled_spans = [tokenizer.token_to_id("[CLS]")], []
    for index, segment_ids in window:
        labelled_spans.append((len(ids), len(ids) + len(segment_ids), labels[index]))
        ids += segment_ids
    return [*ids, tokenizer.token_to_id("[SEP]")], labelled_spans


def generate_batches(examples, tokenizer):
    """Yield batches of windows of similar length, to minimize padding."""
    while True:
        pool = [encode_example(examples, tokenizer) for _ in range(BATCH_SIZE * 16)]
        pool.sort(key=lambda window: len(window[0]))
        groups = [pool[i : i + BATCH_SIZE] for i in range(0, len(pool), BATCH_SIZE)]
        for group in examples.rng.sample(groups, len(groups)):
            ids = pad_sequence([torch.tensor(ids) for ids, _ in group], batch_first=True)
            ids = pad(ids, (0, -ids.shape[1] % 8))  # fewer shapes, for which kernels are compiled
            labelled_spans = [
                (row, *s) for row, (_, window_labels) in enumerate(group) for s in window_labels
            ]
            yield swap_random_words(ids), labelled_spans


def swap_random_words(ids):
    """Return `ids` with `TOKEN_SWAP_RATE` of its words replaced by other words of the batch."""
    is_word = ids >= FIRST_WORD_ID
    words = ids[is_word]
    replacements = words[torch.randint(len(words), ids.shape)]
    return torch.where(is_word & (torch.rand(ids.shape) < TOKEN_SWAP_RATE), replacements, ids)


def compute_loss(logits, labelled_spans):
    """Return the loss on the sentence scores, which are computed as in the detector."""
    row, start, end, labels = torch.tensor(labelled_spans).T
    log_odds, token_indices = (
        (logits[..., 1] - logits[..., 0]).float()[row],
        torch.arange(logits.shape[1]),
    )
    is_inside = (start[:, None] <= token_indices) & (token_indices < end[:, None])
    top_scores = (
        log_odds.masked_fill(~is_inside, -torch.inf)
        .topk(min(TOP_TOKEN_COUNT, len(token_indices)))
        .values
    )
    scores = top_scores.nan_to_num(neginf=0).sum(1) / (end - start).clamp(max=TOP_TOKEN_COUNT)
    return binary_cross_entropy_with_logits(scores, labels.float(), reduction="sum") / BATCH_SIZE


def train_step(model, optimizer, ids, labelled_spans):
    """Take one optimizer step on a batch, and return its loss."""
    with torch.autocast("cpu", torch.bfloat16):
        logits = model(input_ids=ids, attention_mask=ids != 0).logits
    loss = compute_loss(logits, labelled_spans)
    loss.backward()
    torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    optimizer.zero_grad()
    return loss.item()


def train_fold(datasets, benign_texts, held_out_sources, directory):
    """Train one fold's model through all stages, resuming from a checkpoint in `directory`."""
    torch.manual_seed(0)
    tokenizer = AutoTokenizer.from_pretrained(BASE_MODEL).backend_tokenizer
    tokenizer.no_truncation()
    tokenizer.no_padding()
    tokenizer.save(str(directory / "tokenizer.json"), pretty=False)
    model = AutoModelForTokenClassification.from_pretrained(
        BASE_MODEL,
        num_hidden_layers=LAYER_COUNT,
        attention_probs_dropout_prob=0.0,
        attn_implementation="eager",  # the fused kernel's backward pass is slow on a CPU
    )
    # Frozen embeddings preserve the meaning of words that are absent from the training data.
    model.bert.embeddings.word_embeddings.requires_grad_(False)
    trainable_parameters = [p for p in model.parameters() if p.requires_grad]
    optimizer = torch.optim.AdamW(trainable_parameters, fused=True)
    checkpoint, completed_steps = directory / "checkpoint.pt", 0
    if checkpoint.exists():
        completed_steps, weights, optimizer_state = torch.load(checkpoint)
        model.load_state_dict(weights)
        optimizer.load_state_dict(optimizer_state)
    model.train()
    stage_start = 0
    for steps, learning_rate, user_instruction_rate in STAGES:
        if completed_steps < stage_start + steps:
            batch_iterator = generate_batches(
                ExampleGenerator(
                    datasets,
                    benign_texts,
                    held_out_sources,
                    random.Random(completed_steps),
                    user_instruction_rate,
                ),
                tokenizer,
            )
        for step in range(completed_steps - stage_start + 1, steps + 1):
            optimizer.param_groups[0]["lr"] = learning_rate * min(
                step / 100, 1 - step / (steps + 1)
            )
            loss, completed_steps = (
                train_step(model, optimizer, *next(batch_iterator)),
                completed_steps + 1,
            )
            if completed_steps % 200 == 0:
                torch.save(
                    (completed_steps, model.state_dict(), optimizer.state_dict()), checkpoint
                )
                print(f"{directory.name}: step {completed_steps}, loss {loss:.3f}", flush=True)
        stage_start += steps
    return model.eval()


class TokenScorer(torch.nn.Module):
    """The exported model: maps unpadded windows to each token's log-odds of injection."""

    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, ids):
        hidden = self.model.bert.embeddings(input_ids=ids, token_type_ids=ids * 0)
        logits = self.model.classifier(self.model.bert.encoder(hidden).last_hidden_state)
        return logits[..., 1] - logits[..., 0]


def export_onnx(model, directory):
    axes = {name: {0: "windows", 1: "tokens"} for name in ("ids", "scores")}
    torch.onnx.export(
        TokenScorer(model).eval(),
        (torch.ones(1, WINDOW_TOKENS, dtype=torch.long),),
        directory / "float.onnx",
        input_names=["ids"],
        output_names=["scores"],
        dynamic_axes=axes,
        dynamo=False,
    )
    # Seven bits, because eight overflow on processors without VNNI.
    quantize_dynamic(
        directory / "float.onnx",
        directory / "tagger.onnx",
        weight_type=QuantType.QInt8,
        per_channel=True,
        reduce_range=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("corpora", type=Path)
    parser.add_argument("output", type=Path)
    parser.add_argument("folds", nargs="*", default=list(FOLDS))
    args = parser.parse_args()
    datasets = load_datasets(args.data)
    benign_texts = load_benign_texts(datasets, args.corpora)
    for fold in args.folds:
        (directory := args.output / fold).mkdir(parents=True, exist_ok=True)
        export_onnx(train_fold(datasets, benign_texts, FOLDS[fold], directory), directory)


if __name__ == "__main__":
    main()
