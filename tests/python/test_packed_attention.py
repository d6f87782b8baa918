"""A model from transformers sees each packed document as it would see that document alone."""

import subprocess
import sys

import numpy as np
import pytest

import feedline
from feedline import sources

pytestmark = pytest.mark.shares_libraries

LENGTH, WORDS, END = 24, 50, 1
DRAWS = np.random.default_rng(0)
DOCUMENTS = [[*DRAWS.integers(2, WORDS, it).tolist(), END] for it in DRAWS.integers(0, 15, 20)]
EXAMPLES = [{"input_ids": it} for it in DOCUMENTS]


def llama(attention="sdpa"):
    import torch
    import transformers

    torch.manual_seed(0)
    config = transformers.LlamaConfig(
        vocab_size=WORDS,
        hidden_size=32,
        intermediate_size=32,
        num_hidden_layers=2,
        num_attention_heads=2,
        max_position_embeddings=LENGTH,
        initializer_range=0.2,
        attn_implementation=attention,
    )
    return transformers.LlamaForCausalLM(config).train()


def spans_of(input_ids):
    """Each document's row, start and stop, from the tokens alone. Padding is 0."""
    for row, tokens in enumerate(input_ids.tolist()):
        stops = [at + 1 for at, it in enumerate(tokens) if it == END or at + 1 == len(tokens)]
        for start, stop in zip([0, *stops], stops, strict=False):
            if tokens[start]:
                yield row, start, stop


def gap_to_alone(model, input_ids, logits):
    assert logits.isfinite().all()
    return max(
        (model(input_ids[row, None, start:stop]).logits[0] - logits[row, start:stop]).abs().max()
        for row, start, stop in spans_of(input_ids)
    )


def gap(model, batch):
    return gap_to_alone(model, batch["input_ids"], model(**batch).logits)


def check_fields(batch):
    """Flash attention needs a GPU, so what it would be given is compared with the tokens."""
    import torch

    size = batch["input_ids"].numel()
    edges = {0, size, *range(0, size, LENGTH)}
    edges |= {row * LENGTH + stop for row, _, stop in spans_of(batch["input_ids"])}
    assert type(batch) is dict
    assert batch["use_cache"] is False
    assert "attention_mask" not in batch
    for side in "qk":
        assert batch[f"cu_seq_lens_{side}"].dtype == torch.int32
        assert batch[f"cu_seq_lens_{side}"].tolist() == sorted(edges)
        assert type(batch[f"max_length_{side}"]) is int
        assert batch[f"max_length_{side}"] == np.diff(sorted(edges)).max()


@pytest.fixture(params=["Pack", "Tokens"])
def rows(request, tmp_path):
    if request.param == "Pack":
        return feedline.Pack(EXAMPLES, LENGTH)
    np.save(tmp_path / "tokens.npy", np.concatenate(DOCUMENTS).astype(np.uint16))
    return sources.Tokens(tmp_path / "tokens.npy", LENGTH, eos=END, style="transformers")


def loaded(dataset, batch_size=3, num_workers=0):
    with feedline.Loader(dataset, batch_size, framework="torch", num_workers=num_workers) as loader:
        return list(loader)


@pytest.mark.parametrize("attention", ["eager", "sdpa"])
def test_in_a_plain_loop_each_document_has_the_logits_that_it_has_alone(rows, attention):
    import torch

    model = llama(attention)
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    for batch in feedline.Loader(rows, 3, shuffle=True, framework="torch", num_workers=0):
        output = model(**batch)
        assert gap_to_alone(model, batch["input_ids"], output.logits) < 1e-4
        output.loss.backward()
        optimizer.step()
        optimizer.zero_grad()


@pytest.mark.parametrize("attention", ["eager", "sdpa"])
def test_the_logits_differ_with_a_cache_or_a_mask_of_ones(rows, attention):
    model, batch = llama(attention), loaded(rows, len(rows))[0]
    assert gap(model, {name: it for name, it in batch.items() if name != "use_cache"}) > 0.1
    assert gap(model, {**batch, "attention_mask": batch["input_ids"] * 0 + 1}) > 0.1


def test_the_loss_is_that_of_the_documents_alone(rows):
    model, batch = llama(), loaded(rows, len(rows))[0]
    alone = [batch["input_ids"][row, None, a:b] for row, a, b in spans_of(batch["input_ids"])]
    counts = [it.numel() - 1 for it in alone if it.numel() > 1]
    losses = [model(it, labels=it).loss.item() for it in alone if it.numel() > 1]
    assert model(**batch).loss.item() == pytest.approx(np.average(losses, weights=counts), 1e-5)


@pytest.mark.parametrize(
    ("rows", "num_workers"), [("Pack", 0), ("Pack", 2), ("Tokens", 0)], indirect=["rows"]
)
def test_every_loader_and_wrapper_gives_the_fields_that_keep_documents_apart(rows, num_workers):
    from torch.utils import data

    import feedline.torch

    expected = loaded(rows)
    halves = [data.Subset(rows, range(2)), data.Subset(rows, range(2, len(rows)))]
    subsets = [] if num_workers else [data.Subset(rows, range(len(rows)))]
    for dataset in (rows, data.ConcatDataset(halves), *subsets):
        for batches in (
            loaded(dataset, num_workers=num_workers),
            list(data.DataLoader(dataset, 3, num_workers=num_workers)),
            list(feedline.torch.DataLoader(dataset, 3, num_workers=num_workers)),
        ):
            for batch, other in zip(batches, expected, strict=True):
                check_fields(batch)
                assert batch.keys() == other.keys()
                assert all(np.array_equal(batch[name], other[name]) for name in other)


def test_torchs_spawned_workers_give_them():
    from torch.utils import data

    pack = feedline.Pack(EXAMPLES, LENGTH)
    (batch,) = data.DataLoader(pack, len(pack), num_workers=1, multiprocessing_context="spawn")
    check_fields(batch)


def test_torch_collates_rows_that_were_made_before_it_was_imported():
    pytest.importorskip("torch")
    script = """
import sys, feedline
rows = list(feedline.Pack([{"input_ids": [1, 2]}, {"input_ids": [3, 4, 5]}], 3))
assert "torch" not in sys.modules
import torch
batch = torch.utils.data.default_collate(rows)
assert batch["use_cache"] is False and batch["max_length_q"] == 3
"""
    subprocess.run([sys.executable, "-c", script], check=True)


class Changed:
    def __init__(self, rows, change):
        self.rows, self.change = rows, change

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        return self.change(self.rows[index])


def test_rows_that_are_copied_or_nested_still_keep_documents_apart(rows):
    from torch.utils import data

    model, copied, nested = llama(), Changed(rows, dict), Changed(rows, lambda row: (row, 0))
    assert gap(model, next(iter(data.DataLoader(copied, 3)))) < 1e-4
    check_fields(next(iter(data.DataLoader(nested, 3)))[0])
    assert gap(model, loaded(copied)[0]) < 1e-4
    check_fields(loaded(nested)[0][0])


def train(folder, model, rows, **options):
    """What the model was given and gave, at each step."""
    import transformers

    steps = []
    hook = model.register_forward_hook(
        lambda _, __, batch, output: steps.append((batch, output.logits)), with_kwargs=True
    )
    arguments = transformers.TrainingArguments(
        folder,
        per_device_train_batch_size=3,
        num_train_epochs=1,
        learning_rate=0.0,  # So that the logits can be compared afterwards.
        use_cpu=True,
        report_to=[],
        save_strategy="no",
    )
    transformers.Trainer(model, arguments, train_dataset=rows, **options).train()
    hook.remove()
    return steps


@pytest.mark.parametrize("is_own_collation", [False, True])
def test_trainer_keeps_documents_apart(tmp_path, is_own_collation):
    model, pack = llama(), feedline.Pack(EXAMPLES, LENGTH)
    steps = train(
        tmp_path, model, pack, data_collator=pack.collate_fn if is_own_collation else None
    )
    assert sum(len(logits) for _, logits in steps) == len(pack)
    for batch, logits in steps:
        assert gap_to_alone(model, batch["input_ids"], logits) < 1e-4
        if is_own_collation:
            check_fields(batch)


def test_trainer_fails_rather_than_add_a_tokenizers_mask_of_ones(tmp_path):
    import tokenizers
    import transformers

    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"pad": 0}, "pad"))
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="pad")
    pack = feedline.Pack(EXAMPLES, LENGTH)
    with pytest.raises(ValueError, match="use_cache"):
        train(tmp_path, llama(), pack, processing_class=tokenizer)
    assert train(tmp_path, llama(), pack, processing_class=tokenizer, data_collator=pack.collate_fn)


def test_rows_that_have_lost_their_positions_are_not_collated():
    with pytest.raises(ValueError, match="no position_ids"):
        feedline.Pack.collate_fn([{"input_ids": np.ones(3, np.int64)}])
