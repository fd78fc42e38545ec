import numpy as np
import pytest
import torch
from helpers import SOURCE, TRANSLATION, killed_at, train, write_lines
from safetensors.torch import load_file
from transformers import AutoModelForMaskedLM

import qe_mtl_nb as qe
from qe_mtl_nb.evaluation.history import History
from qe_mtl_nb.modeling.encoders import M_BERT, MINI_LM, REVISIONS, load_tokenizer
from qe_mtl_nb.modeling.encoding import GAP, encode
from qe_mtl_nb.modeling.folders import read_folder
from qe_mtl_nb.modeling.scale import Scale
from qe_mtl_nb.modeling.subwords import Subwords
from qe_mtl_nb.training import parallel_text
from qe_mtl_nb.training.masking import MASKED_WORDS, mask_words
from qe_mtl_nb.training.parallel_text import ParallelText
from qe_mtl_nb.training.pretraining import MaskedExamples
from qe_mtl_nb.training.starting import TrainableModel

RECIPE = qe.Recipe.preset("smoke", epochs=2, evaluate_every=4)


@pytest.fixture
def files(sample, tmp_path):
    return [write_lines(tmp_path / side, sample["train"][side]) for side in ("source", "translation")]


def test_whole_words_are_hidden_on_both_sides():
    subwords, words = Subwords(load_tokenizer("tiny")), ["unbelievably"] * 20
    encoded, width = encode(subwords, words, words, gap_tokens=True), len(subwords.of(words[0]))
    draws = [mask_words(encoded, -2, np.random.default_rng(seed)) for seed in range(60)]
    assert width > 1 and all(draw.row["hidden"] == subwords.of(words[0]) * 6 for draw in draws)
    assert all(draw.encoded.ids.count(-2) == 6 * width and draw.encoded.ids.count(GAP) == 21 for draw in draws)
    assert {at for draw in draws for at in draw.encoded.words_at} >= {*encoded.source_at, *encoded.words_at}


def test_an_epoch_has_each_row_once_and_no_held_out_source(tmp_path, monkeypatch):
    monkeypatch.setattr(parallel_text, "_BATCHES_IN_BLOCK", 2)
    sources, targets = [f"s{n % 70}" for n in range(100)] + [" "], [f"t{n}" for n in range(101)]
    with pytest.warns(UserWarning, match="1 of 101 rows are blank"):
        text = ParallelText(write_lines(tmp_path / "s", sources), write_lines(tmp_path / "t", targets), 7, 0)
    batches = [text.pairs_of_step(number) for number in range(2 * text.steps_per_epoch)]
    held_out = {source for source, _ in text.held_out}
    expected = [pair for pair in zip(sources[:100], targets[:100], strict=True) if pair[0] not in held_out]
    assert sorted(pair for batch in batches for pair in batch) == sorted(expected * 2)
    assert all(text.pairs_of_step(number) == batches[number] for number in reversed(range(len(batches))))


def test_spacing_and_decomposed_accents_change_neither_held_out_rows_nor_batches(tmp_path):
    targets = write_lines(tmp_path / "t", [f"t{n}" for n in range(40)])
    clean, untidy = (
        ParallelText(write_lines(tmp_path / name, [form.format(n) for n in range(40)]), targets, 7, 0)
        for name, form in [("clean", "café {}"), ("untidy", " cafe\u0301\u00a0{} ")]
    )
    for one, other in zip(*(text.held_out + text.pairs_of_step(0) for text in (clean, untidy)), strict=True):
        assert one[1] == other[1]


def test_it_learns_and_resumes_exactly(files, tmp_path):
    losses = qe.pretrain(*files, RECIPE, tmp_path / "unbroken", progress=False)
    assert losses[max(losses)] < losses[0] - 0.1

    with killed_at(11):
        qe.pretrain(*files, RECIPE, tmp_path / "resumed", progress=False)
    assert qe.pretrain(*files, RECIPE, tmp_path / "resumed", progress=False) == losses
    for name in ["model.safetensors", "heads.safetensors"]:
        torch.testing.assert_close(*(load_file(tmp_path / f / name) for f in ["unbroken", "resumed"]), rtol=0, atol=0)
    with pytest.raises(qe.InputError, match="other train data"):
        qe.pretrain(*reversed(files), RECIPE, tmp_path / "resumed")


@pytest.mark.filterwarnings("ignore:The run collapsed")
@pytest.mark.parametrize("fields", [{"layers": 1}, {"method": "stl-sentence"}, {"adapter_rank": 2}])
def test_any_recipe_starts_from_it(files, small, tmp_path, fields):
    qe.pretrain(*files, RECIPE, tmp_path / "encoder", progress=False)
    train(small, tmp_path / "model", encoder=str(tmp_path / "encoder"), learning_rate=1e-9, **fields)
    stored, tuned = (load_file(tmp_path / folder / "model.safetensors") for folder in ["encoder", "model"])
    torch.testing.assert_close(tuned, {name: stored[name] for name in tuned})
    assert qe.load(tmp_path / "model").predict([SOURCE], [TRANSLATION])[0].score is not None


ADAPTER = {"layers": 2, "frozen_layers": 1, "adapter_rank": 4, "freeze_embeddings": True, "max_steps": 2}


@pytest.fixture
def adapter(hub, files, tmp_path):
    qe.pretrain(*files, qe.Recipe.preset("smoke", encoder=MINI_LM, **ADAPTER), tmp_path / "adapter", progress=False)
    return tmp_path / "adapter"


@pytest.mark.filterwarnings("ignore:The run collapsed")
def test_the_same_recipe_goes_on_with_a_pretrained_adapter_at_its_own_rate(adapter, small, tmp_path):
    one_step = ADAPTER | {"max_steps": 1, "learning_rate": 1e-4, "warmup": 0}
    train(small, tmp_path / "model", encoder=str(adapter), **one_step)
    before, after = (read_folder(folder).adapter.weights for folder in (adapter, tmp_path / "model"))
    assert all(weight.any() for weight in before.values())
    # Adam's first step moves a weight by the learning rate.
    assert max((after[name] - before[name]).abs().max() for name in before) == pytest.approx(1e-4, rel=0.05)


@pytest.mark.filterwarnings("ignore:The run collapsed")
def test_another_rank_starts_a_new_adapter_over_the_pretrained_one(adapter, small):
    model = train(small, encoder=str(adapter), **ADAPTER | {"adapter_rank": 2, "learning_rate": 1e-12})
    torch.testing.assert_close(
        model.predictor.model.encoder.state_dict(), read_folder(adapter).model.encoder.state_dict()
    )
    with pytest.raises(qe.InputError, match="keeps all of its layers"):
        train(small, encoder=str(adapter), layers=1)


def test_pretraining_from_an_adapter_keeps_its_depth(adapter, files, tmp_path):
    recipe = qe.Recipe.preset("smoke", encoder=str(adapter), freeze_embeddings=True, max_steps=1)
    qe.pretrain(*files, recipe, tmp_path / "further", progress=False)
    assert read_folder(tmp_path / "further").model.encoder.config.num_hidden_layers == 2


def test_the_command(files, run):
    def pretrain(source, target, *more):
        return run(
            "pretrain", "-s", source, "-t", target, "--profile", "smoke", "--set", "max_steps=2", "-o", "e", *more
        )

    few = write_lines("few", ["one", "two"])
    assert "few has 2" in pretrain(files[0], few).err
    assert "too few different sentences" in pretrain(few, few).err
    assert "step 2: held-out loss" in pretrain(*files).out
    assert "is a pre-trained encoder" in run("score", "--model", "e", "-s", few, "-t", few).err


def test_the_loss_is_that_of_berts_own_masked_language_model(hub, files):
    recipe = qe.Recipe.preset("qe-bert", gaps="neighbours", freeze_embeddings=True, frozen_layers=12)
    trainable = TrainableModel(recipe, [MASKED_WORDS], Scale(column="da"), torch.device("cpu"))
    examples = MaskedExamples(ParallelText(*files, 16, 0), trainable)
    stock, terms = AutoModelForMaskedLM.from_pretrained(M_BERT, revision=REVISIONS[M_BERT]), []
    for encoded, row in examples.held_out:
        answers = row["hidden"]
        segments = [int(at >= encoded.target.start) for at in range(len(encoded.ids))]
        with torch.no_grad():
            logits = stock(torch.tensor([encoded.ids]), token_type_ids=torch.tensor([segments])).logits[0]
        terms += (-logits[encoded.words_at].log_softmax(-1)[range(len(answers)), answers]).tolist()
    assert examples.dev_metrics(History())["masked_loss"] == pytest.approx(np.mean(terms), rel=1e-4)
