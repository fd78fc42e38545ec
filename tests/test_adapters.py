import shutil

import numpy as np
import pytest
import torch
from helpers import SOURCE, TRANSLATION, killed_at, numbers, train, weights, write_lines
from peft import PeftModel

import qe_mtl_nb as qe
from qe_mtl_nb.modeling.encoders import MINI_LM, TINY, load_encoder
from qe_mtl_nb.modeling.folders import read_folder, write_folder
from qe_mtl_nb.replication.packaging import in_half_precision
from qe_mtl_nb.training.checkpoints import RunFolder
from qe_mtl_nb.training.starting import Start, revision_of

pytestmark = pytest.mark.filterwarnings("ignore:The run collapsed")


def estimate(model):
    return numbers(model.predict([SOURCE], [TRANSLATION], "ro-en")[0])


def encoder_of(model):
    return model.predictor.model.encoder


@pytest.fixture(scope="module")
def adapter(small, hub, tmp_path_factory):
    folder = tmp_path_factory.mktemp("adapter")
    return folder, train(small, folder, encoder=MINI_LM, layers=2, frozen_layers=1, adapter_rank=4)


def test_an_adapter_changes_only_the_linear_layers_above_the_frozen_ones(small):
    before, after = load_encoder(TINY).state_dict(), encoder_of(train(small, adapter_rank=2, frozen_layers=1))
    assert before.keys() == after.state_dict().keys()
    changed = {name for name, weight in after.state_dict().items() if not torch.equal(weight, before[name])}
    assert changed == {name for name in before if name.startswith("encoder.layer.1.") and before[name].dim() == 2}


def test_over_a_pinned_encoder_only_the_adapter_is_stored(adapter, tmp_path):
    folder, trained = adapter
    assert sum(path.stat().st_size for path in folder.iterdir()) < 200_000
    qe.load(folder, device="cpu").save(tmp_path)
    assert np.array_equal(estimate(qe.load(tmp_path, device="cpu")), estimate(trained))


def test_half_precision_halves_the_adapter_and_hardly_changes_its_answers(adapter, tmp_path):
    folder, trained = adapter
    write_folder(tmp_path / "half", in_half_precision(read_folder(folder, merge=False)))
    before, after = ((one / "adapter_model.safetensors").stat().st_size for one in (folder, tmp_path / "half"))
    assert after < 0.55 * before
    np.testing.assert_allclose(estimate(qe.load(tmp_path / "half", device="cpu")), estimate(trained), atol=5e-3)


def test_peft_itself_opens_the_adapter(adapter):
    folder, trained = adapter
    merged = PeftModel.from_pretrained(load_encoder(MINI_LM, layers=2), folder).merge_and_unload()
    torch.testing.assert_close(merged.state_dict(), encoder_of(trained).state_dict())


def test_a_damaged_adapter_is_refused(adapter, tmp_path):
    shutil.copytree(adapter[0], tmp_path, dirs_exist_ok=True)
    (tmp_path / "adapter_model.safetensors").write_bytes(b"")
    with pytest.raises(qe.InputError, match="truncated or damaged"):
        qe.load(tmp_path)


def test_a_submission_counts_the_encoder_under_an_adapter(adapter, run, tmp_path):
    texts = ["-s", write_lines("s", [SOURCE]), "-t", write_lines("t", [TRANSLATION])]
    assert not run("score", "--model", adapter[0], *texts, "--pair", "ro-en", "--wmt", "-o", "wmt").failed
    size, parameters = map(int, (tmp_path / "wmt/sentence/predictions.txt").read_text().split()[:2])
    assert size > 4 * parameters > 4 * encoder_of(adapter[1]).num_parameters()


def test_over_any_other_encoder_the_whole_model_is_stored(small, model_folder, tmp_path):
    base = shutil.copytree(model_folder, tmp_path / "base")
    trained = train(small, tmp_path / "new", encoder=str(base), adapter_rank=2)
    shutil.rmtree(base)
    assert np.array_equal(estimate(qe.load(tmp_path / "new", device="cpu")), estimate(trained))


def test_an_adapter_run_resumes_exactly(small, tmp_path, monkeypatch):
    fields, save = {"adapter_rank": 2, "evaluate_every": 3, "dropout": 0.1}, RunFolder.save_checkpoint

    def save_and_stop(folder, run):
        save(folder, run)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(RunFolder, "save_checkpoint", save_and_stop)
        train(small, tmp_path, **fields)
    assert torch.equal(weights(train(small, tmp_path, **fields)), weights(train(small, **fields)))


@pytest.mark.parametrize("adapter_rank", [None, 2])
def test_fine_tuning_starts_from_the_models_encoder_and_heads(small, model, model_folder, adapter_rank):
    tuned = train(small, encoder=str(model_folder), learning_rate=1e-12, adapter_rank=adapter_rank)
    torch.testing.assert_close(weights(tuned), weights(model))


def test_fine_tuning_from_an_adapter_can_train_the_whole_encoder(small, adapter):
    folder, earlier = adapter
    tuned = train(
        small, encoder=str(folder), freeze_embeddings=True, adapter_rate=None, learning_rate=1e-6, max_steps=1
    )
    for name, weight in encoder_of(earlier).encoder.named_parameters():
        if weight.dim() == 2:
            assert 0 < (encoder_of(tuned).encoder.get_parameter(name) - weight).abs().max() < 1e-5


def test_a_head_for_assessments_is_turned_round_for_hter(small, model, model_folder):
    tuned = train(small, encoder=str(model_folder), learning_rate=1e-12, score="hter")
    before, after = (one.card.scale.to_model(estimate(one)[0]) for one in (model, tuned))
    assert abs(before) > 0.1 and after == pytest.approx(-before, abs=1e-5)


def test_recipes_that_cannot_hold_are_refused(small, model_folder):
    with pytest.raises(qe.InputError, match="none to adapt"):
        train(small, adapter_rank=2, frozen_layers=2)
    with pytest.raises(qe.InputError, match="keeps all of its layers"):
        train(small, encoder=str(model_folder), layers=1)


@pytest.mark.parametrize("column", ["hter", "da"])
def test_fine_tuning_on_the_other_kind_of_score_keeps_the_direction(small, tmp_path, column):
    other = "da" if column == "hter" else "hter"
    before = train(small, tmp_path / "first", score=other)
    corpus = {split: [row | {other: None} for row in rows] for split, rows in small.items()}
    train(corpus, tmp_path / "second", encoder=str(tmp_path / "first"), learning_rate=1e-12)
    after = qe.load(tmp_path / "second", device="cpu")
    texts = [row["source"] for row in small["dev"]], [row["translation"] for row in small["dev"]]
    first, second = (model.predict(*texts) for model in (before, after))
    assert np.corrcoef([one.score for one in first], [one.score for one in second])[0, 1] > 0.999
    assert first[0].higher_is_better == second[0].higher_is_better == (other == "da")
    on_new_labels = [qe.evaluate(model, corpus["dev"]) for model in (before, after)]
    for name in ("pearson", "consistency_pearson"):
        assert on_new_labels[0][name] == pytest.approx(on_new_labels[1][name], abs=1e-3, nan_ok=True)
    assert "mae" not in on_new_labels[0] and on_new_labels[1]["mae"] < 2 * after.card.scale.spread


def test_fine_tuning_an_adapter_gives_a_small_folder_that_stands_alone(adapter, small, tmp_path):
    parent = shutil.copytree(adapter[0], tmp_path / "parent")
    fields = {"encoder": str(parent), "freeze_embeddings": True, "max_steps": 1}
    barely = train(small, learning_rate=1e-12, **fields)
    np.testing.assert_allclose(estimate(barely), estimate(adapter[1]), atol=1e-4)
    tuned = train(small, tmp_path / "tuned", **fields)
    assert not train(small, adapter_rate=None, **fields).predictor._trained.adapter
    shutil.rmtree(parent)
    assert sum(path.stat().st_size for path in (tmp_path / "tuned").iterdir()) < 200_000
    assert np.array_equal(estimate(qe.load(tmp_path / "tuned", device="cpu")), estimate(tuned))
    assert not torch.equal(weights(tuned), weights(adapter[1]))


def test_a_checkpoint_that_trained_a_whole_encoder_over_an_adapter_goes_on_so(adapter, small, tmp_path):
    fields = {"encoder": str(adapter[0]), "freeze_embeddings": True, "max_steps": 2, "evaluate_every": 1}
    with pytest.MonkeyPatch.context() as patch, killed_at(1):
        # As release 0.1.0 began such a run
        patch.setattr(Start, "of", lambda recipe: Start(revision_of(recipe.encoder), continues_adapter=False))
        train(small, tmp_path, **fields)
    assert torch.equal(weights(train(small, tmp_path, **fields)), weights(train(small, adapter_rate=None, **fields)))
