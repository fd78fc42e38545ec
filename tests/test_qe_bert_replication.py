from pathlib import Path

import pandas as pd
import pytest

import qe_mtl_nb as qe
from qe_mtl_nb.replication import qe_bert_tables
from qe_mtl_nb.replication.grid import Training
from qe_mtl_nb.replication.qe_bert_experiment import gold_splits, run_training
from qe_mtl_nb.replication.qe_bert_grid import QeBertDesign, QeBertResults
from qe_mtl_nb.replication.qe_bert_tables import against_baseline, published, tally_of

pytestmark = pytest.mark.filterwarnings("ignore:The run collapsed")


def test_published_f1_scores_multiply():
    products = {key: value for key, value in published().items() if key[0] == "dev" and key[3].endswith("f1_mult")}
    assert len(products) == 24
    for (*system, metric), value in products.items():
        bad, ok = (published()[*system, metric.replace("mult", name)] for name in ("bad", "ok"))
        assert bad * ok == pytest.approx(value, abs=2e-4)


def test_an_ensemble_of_records_is_the_ensemble_of_their_models(corpora, tmp_path, monkeypatch):
    design = QeBertDesign.of("smoke", {"max_steps": 12, "evaluate_every": 6, "learning_rate": 1e-2})
    plan = design.plan("en-ru", "sent-word-10 sent-word-30", 0)
    for training in plan:
        run_training(design, training, tmp_path, keep_model=True)
    results, folders = QeBertResults(tmp_path), [tmp_path / "models/qe-bert" / training.name for training in plan]
    assert tally_of(results, "Multitask-Sent-Word Ensemble", "en-ru", "test", 0) is None
    precision = results.first.hardware.split("scored in ")[1]
    for selection in "AB":
        monkeypatch.setitem(qe_bert_tables.SYSTEMS, selection, ([training.method for training in plan], selection))
        qe.ensemble(folders, selection).save(tmp_path / selection)
        expected = qe.evaluate(qe.load(tmp_path / selection, precision=precision), gold_splits("en-ru")["test"])
        found = tally_of(results, selection, "en-ru", "test", 0).metrics()
        assert found == pytest.approx(expected, abs=2e-3, nan_ok=True)


def test_the_command_adds_to_the_main_papers_metrics(run, corpora):
    Path("out").mkdir()
    header = "paper,setting,pair,method,seed,split,metric,value"
    Path("out/metrics.csv").write_text(f"{header}\nmtl,single-pair,ro-en,ls,0,test,pearson,0.5\n")
    command = ["replicate", "--paper", "qe-bert", "--profile", "smoke", "--pair", "en-ru", "-o", "out"]
    done = run(*command, "--method", "sentence")
    assert not done.failed, done.err
    assert set(pd.read_csv("out/metrics.csv")["paper"]) == {"mtl", "qe-bert"}
    table = pd.read_csv("out/tables/qe-bert_0/table-4.csv").dropna(subset="value")
    assert set(table["system"]) == {"Sent"} and set(table["pair"]) == {"en-ru"}
    assert "15 of 16 trainings" in run(*command, "--dry-run").out
    assert "another recipe" in run(*command, "--set", "dropout=0.3").err
    assert "main paper's grid" in run(*command, "--setting", "zero-shot").err


def test_a_run_is_set_against_the_published_baseline(corpora):
    results = QeBertResults.shipped("cpu")
    table = against_baseline(results, "sentence", 0)
    assert list(table.index) == [("en-de", "pearson"), ("en-ru", "pearson")]
    stored = results.records[Training("single-pair", "en-de", "sentence", 0)].metrics
    found, test = table.loc["en-de", "pearson"], stored["test"]["pearson"]
    assert [found["dev"], found["test"]] == pytest.approx([stored["dev"]["pearson"], test], abs=1e-3)
    assert found["low"] < found["our gain"] == pytest.approx(100 * (test - 0.4001), abs=0.1)
