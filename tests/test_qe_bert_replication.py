from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
from helpers import ROOT, forget_corpora

import qe_mtl_nb as qe
from qe_mtl_nb.data.corpus_table import CORPORA
from qe_mtl_nb.replication.claims import claims
from qe_mtl_nb.replication.comparisons import Cell, by_seed, mean_of, measurements, tally_of
from qe_mtl_nb.replication.design import Design
from qe_mtl_nb.replication.results import Results
from qe_mtl_nb.replication.runner import complete, rows_of
from qe_mtl_nb.replication.study import Claim, Run, System

pytestmark = pytest.mark.filterwarnings("ignore:The run collapsed")


def test_published_f1_scores_multiply():
    table = pd.read_csv(ROOT / "data/published/kim-2019.csv").query("split == 'dev' and metric.str.contains('f1')")
    table[["level", "kind"]] = table["metric"].str.split("_f1_", expand=True)
    f1 = table.pivot_table("value", ["pair", "system", "level"], "kind")
    assert len(f1) == 24 and list(f1["bad"] * f1["ok"]) == pytest.approx(list(f1["mult"]), abs=2e-4)


@pytest.fixture
def few_rows(corpora, monkeypatch):
    corpus = CORPORA["wmt19/en-ru"]
    splits = {name: replace(split, part=slice(200)) for name, split in corpus.splits.items()}
    monkeypatch.setitem(CORPORA, "wmt19/en-ru", replace(corpus, splits=splits))
    forget_corpora()
    yield
    forget_corpora()


def test_an_ensemble_of_records_is_the_ensemble_of_their_models(few_rows, tmp_path, monkeypatch):
    design = Design.of("qe-bert", "smoke", {"max_steps": 12, "evaluate_every": 6, "learning_rate": 1e-2})
    plan = design.plan("en-ru", "single-pair", "sent-word-10 sent-word-30", 0)
    for training in plan:
        complete(design, training, tmp_path, keep_model=True)
    results, folders = Results(tmp_path, "qe-bert"), [tmp_path / "models/qe-bert" / training.name for training in plan]
    assert not by_seed(results, Cell("single-pair", "en-ru", "Multitask-Sent-Word Ensemble", "pearson"))
    precision = results.first.hardware.split("scored in ")[1]
    for selection in "AB":
        methods = [training.method for training in plan]
        monkeypatch.setitem(design.study.systems, "both", System(scorers=methods, taggers=methods))
        qe.ensemble(folders, selection).save(tmp_path / selection)
        expected = qe.evaluate(
            qe.load(tmp_path / selection, precision=precision), rows_of("wmt19/en-ru", "test"), include_trained=True
        )
        found = tally_of(results, Run("single-pair", "en-ru", "both", 0), "test", selection).metrics()
        # `evaluate` turns HTER round, so that consistency has one sign for every model.
        found |= {name: -value for name, value in found.items() if name.startswith("consistency")}
        assert found == pytest.approx(expected, abs=2e-3, nan_ok=True)


@pytest.mark.parametrize("method, level", [("word-30", "words"), ("source", "source")])
def test_a_tagger_is_also_measured_at_thresholds_from_dev(few_rows, tmp_path, method, level):
    design = Design.of("qe-bert", "smoke")
    complete(design, Run("single-pair", "en-ru", method, 0), tmp_path)
    results = Results(tmp_path, "qe-bert")
    stored = results.first.pairs["en-ru"].metrics
    assert stored["dev"][f"tuned_{level}_mcc"] > stored["dev"][f"{level}_mcc"]
    found = mean_of(measurements(results, Cell("single-pair", "en-ru", method, f"tuned_{level}_mcc")))
    assert found == pytest.approx(stored["test"][f"tuned_{level}_mcc"])


def test_a_record_without_tuned_answers_has_no_tuned_figure(corpora):
    results = Results.shipped("cpu", "qe-bert")
    assert measurements(results, Cell("single-pair", "en-ru", "word-10", "words_mcc"))
    assert not measurements(results, Cell("single-pair", "en-ru", "word-10", "tuned_words_mcc"))


def test_the_command_adds_to_the_main_papers_metrics(run, corpora):
    Path("out").mkdir()
    header = "paper,setting,pair,method,seed,split,metric,value"
    Path("out/metrics.csv").write_text(f"{header}\nmtl,single-pair,ro-en,ls,0,test,pearson,0.5\n")
    command = ["replicate", "--paper", "qe-bert", "--profile", "smoke", "--pair", "en-ru", "-o", "out"]
    done = run(*command, "--method", "sentence")
    assert not done.failed, done.err
    assert set(pd.read_csv("out/metrics.csv")["paper"]) == {"mtl", "qe-bert"}
    table = pd.read_csv("out/tables/qe-bert_0/table-4-full.csv").dropna(subset="value")
    assert set(table["system"]) == {"Sent"} and set(table["pair"]) == {"en-ru"}
    assert "15 of 16 trainings" in run(*command, "--dry-run").out
    for option, message in {"--set=dropout=0.3": "another recipe", "--setting=zero-shot": "Unknown setting"}.items():
        refused = run(*command, option)
        assert refused.failed and message in refused.err


def test_a_run_is_set_against_the_published_baseline(corpora):
    results = Results.shipped("cpu", "qe-bert")
    found = claims(results, [Claim(comparisons=[("sentence", "Baseline")], metrics=["pearson"])]).loc[
        "", "Pearson", "en-de"
    ]
    test = results.records["single-pair", "en-de", "sentence", 0].pairs["en-de"].metrics["test"]["pearson"]
    assert found["low"] < found["our gain"] == pytest.approx(100 * (test - 0.4001), abs=0.1)


def test_an_ensembles_members_are_averaged_or_chosen_on_dev(corpora):
    results = Results.shipped("cpu", "qe-bert")
    members = [
        results.records["single-pair", "en-ru", f"sent-word-{weight}", 0].pairs["en-ru"].metrics
        for weight in range(10, 31, 5)
    ]
    mean, best = (
        mean_of(measurements(results, Cell("single-pair", "en-ru", system, "pearson")))
        for system in ("mean-scorer", "best-scorer")
    )
    assert mean == pytest.approx(sum(one["test"]["pearson"] for one in members) / 5, abs=1e-5)
    assert best == pytest.approx(max(members, key=lambda one: one["dev"]["pearson"])["test"]["pearson"], abs=1e-5)
