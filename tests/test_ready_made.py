import json
import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import INPUTS, ROOT, SOURCE, TRANSLATION, numbers, rows, write_lines

import qe_mtl_nb as qe
from qe_mtl_nb.data.corpus_table import corpus_family
from qe_mtl_nb.evaluation.significance import bootstrap_intervals
from qe_mtl_nb.modeling.folders import read_card
from qe_mtl_nb.modeling.named_models import NAMED_MODELS
from qe_mtl_nb.replication import decision_figures, model_figures

GOLDEN = json.loads((ROOT / "tests/fixtures/ready-made-predictions.json").read_text("utf-8"))


@pytest.fixture(scope="module")
def ready_made(hub):
    return qe.load(device="cpu")


@pytest.fixture(scope="module")
def fast(hub):
    return qe.load("fast", device="cpu")


@pytest.fixture(scope="module")
def mlqe_pe(hub):
    return qe.load("mlqe-pe", device="cpu")


def test_the_models_are_small_and_the_figures_are_of_these_weights():
    assert sum(path.stat().st_size for path in (ROOT / "data/models").glob("*/*")) <= 30_000_000
    for folder in NAMED_MODELS.values():
        figures = json.loads((ROOT / f"data/results/model-{folder.name}.json").read_bytes())
        assert figures["revision"] == read_card(folder).revision


@pytest.mark.parametrize("golden", GOLDEN, ids=lambda golden: str(golden["pair"]))
def test_mlqe_pe_gives_the_predictions_of_the_first_release(mlqe_pe, golden):
    (estimate,) = mlqe_pe.predict([golden["source"]], [golden["translation"]], golden["pair"])
    np.testing.assert_allclose(numbers(estimate), golden["numbers"], atol=1e-3)
    assert [span.text for span in estimate.spans] == golden["spans"]


def test_it_knows_the_rows_that_it_trained_on(mlqe_pe, corpora):
    with pytest.raises(qe.InputError, match="trained on all 7000"):
        qe.evaluate(mlqe_pe, corpora("ro-en")["train"])


@pytest.mark.parametrize("name", ["ready-made", "fast"])
def test_the_scripts_of_its_languages_are_known_on_both_sides(name):
    for scripts in read_card(NAMED_MODELS[name]).scripts.values():
        assert {"ARABIC", "CJK", "CYRILLIC", "DEVANAGARI", "HANGUL", "HIRAGANA", "LATIN", "SINHALA"} <= set(scripts)


def test_the_readmes_example_prints_what_it_says(ready_made):
    (estimate,) = ready_made.predict(["Podul va fi închis timp de 15 zile."], ["The bridge will be open for 15 days."])
    assert f"# {estimate.score:.2f} {estimate.marked}\n" in (ROOT / "README.md").read_text("utf-8")


def test_score_needs_no_model_no_pair_and_after_the_first_use_no_network(ready_made, tmp_path):
    texts = ["-s", write_lines(tmp_path / "s", [SOURCE]), "-t", write_lines(tmp_path / "t", [TRANSLATION])]
    command = [sys.executable, "-m", "qe_mtl_nb.cli", "score", *texts, "--device", "cpu"]
    offline = os.environ | {"HF_HUB_OFFLINE": "1"}
    printed = subprocess.run(command, env=offline, capture_output=True, check=True).stdout
    assert json.loads(printed)["score"] == pytest.approx(ready_made.predict([SOURCE], [TRANSLATION])[0].score, abs=1e-4)

    first_use = subprocess.run(command, env=offline | {"HF_HUB_CACHE": str(tmp_path)}, capture_output=True, text=True)
    assert first_use.returncode == 1 and first_use.stderr.startswith("error: Could not load the encoder")


@pytest.mark.filterwarnings("ignore:The run collapsed")
def test_it_fine_tunes_on_post_edits(hub, run):
    right = "The black cat sleeps on the sofa."
    lines = [f"{n}. {SOURCE}\t{n}. {TRANSLATION if n % 2 else right}\t{n}. {right}" for n in range(12)]
    write_lines("mine.tsv", ["source\ttranslation\tpost_edit", *lines])
    trained = run("train", "--data", "mine.tsv", "--pair", "ro-en", "--profile", "fine-tune", "-o", "mine")
    assert not trained.failed, trained.err
    texts = ["-s", write_lines("s", [SOURCE] * 2), "-t", write_lines("t", [TRANSLATION, right])]
    wrong, better = rows(run("score", "--model", "mine", *texts))
    assert wrong["score"] < better["score"] and better["higher_is_better"]
    assert sum(path.stat().st_size for path in Path("mine").iterdir()) < 20_000_000


def test_the_cards_figures_can_be_taken_of_any_model(corpora, model_folder, monkeypatch):
    for module in (model_figures, decision_figures):
        monkeypatch.setattr(module, "corpus_family", lambda family: corpus_family(family)[-1:])
    monkeypatch.setattr(model_figures, "PAPERS_PAIRS", ["et-en"])
    for module in (model_figures, decision_figures):
        monkeypatch.setattr(module, "DEMETR_KINDS", ["negation"])
    monkeypatch.setattr(model_figures, "bootstrap_intervals", partial(bootstrap_intervals, resamples=20))
    figures = decision_figures.all_figures(model_folder, 10)["figures"]
    assert figures.keys() == json.loads((ROOT / "data/results/model-default.json").read_bytes())["figures"].keys()
    rows = model_figures.drawn(corpora("et-en")["test"].to_list(), 10)
    expected = qe.evaluate(qe.load(model_folder), rows)["pearson"]
    assert figures["MLQE-PE, Pearson"]["et-en"]["value"] == pytest.approx(expected, abs=1e-4)


def estimates_of(model, name):
    return model.predict(pd.read_csv(INPUTS / f"{name}.tsv", sep="\t"))


def test_an_error_of_meaning_lowers_the_score_and_a_good_row_is_clean(ready_made):
    estimates = estimates_of(ready_made, "meaning")
    twins = list(zip(estimates[::2], estimates[1::2], strict=True))
    # The model card lists these blind spots. The check of numbers finds the first.
    missed = {wrong.translation for good, wrong in twins if wrong.score >= good.score}
    assert missed <= {"Es kostet 5 Billionen Dollar."}
    assert {wrong.translation for good, wrong in twins if wrong.risk <= good.risk} <= missed | {"Zurück"}
    assert all(wrong.needs_review for wrong in estimates if wrong.translation in missed)
    for good in [*estimates[::2], *estimates_of(ready_made, "good-german")]:
        assert not good.spans and not good.needs_review


@pytest.mark.parametrize("name", ["wrong-language", "copied-source"])
def test_another_language_and_a_copy_rank_at_the_bottom(ready_made, name):
    seen = set()
    for estimate in estimates_of(ready_made, name):
        is_german = estimate.source not in seen
        seen.add(estimate.source)
        assert estimate.needs_review != is_german and (estimate.score > 0 if is_german else estimate.score < -2)


def test_length_alone_does_not_lower_a_score(ready_made):
    *sentences, paragraph = estimates_of(ready_made, "length")
    assert paragraph.score > np.mean([one.score for one in sentences]) - 0.1


def test_a_good_paragraph_passes_and_half_of_it_does_not(ready_made):
    *sentences, paragraph = estimates_of(ready_made, "length")
    assert paragraph.score > 0.5 and not paragraph.needs_review
    assert [span.text for span in paragraph.spans] == [span.text for one in sentences for span in one.spans]
    first_half = " ".join(one.translation for one in sentences[:4])
    (halved,) = ready_made.predict([paragraph.source], [first_half], "ro-en")
    assert halved.needs_review and halved.score < paragraph.score - 1
