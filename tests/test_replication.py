"""The grid's logic, on seven pairs cut from the sample."""

import gzip
import json
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from helpers import METHODS, forget_corpora
from safetensors.torch import load_file

import qe_mtl_nb as qe
from qe_mtl_nb.modeling.frozen_layers import FrozenLayers
from qe_mtl_nb.replication import runner
from qe_mtl_nb.replication.claims import claims
from qe_mtl_nb.replication.design import Design
from qe_mtl_nb.replication.examples import example_html
from qe_mtl_nb.replication.layouts import laid_out, write_tables
from qe_mtl_nb.replication.plots import few_shot_figures, plot_few_shot
from qe_mtl_nb.replication.results import Results
from qe_mtl_nb.replication.runner import complete
from qe_mtl_nb.replication.study import SETTINGS, Run, Table
from qe_mtl_nb.replication.tables import figures_of, mark_of, paper_tables, readable

pytestmark = pytest.mark.filterwarnings("ignore:The run collapsed")
DESIGN = Design.of("mtl", "smoke", {"epochs": 30, "max_steps": 40, "learning_rate": 5e-3})


@pytest.fixture(scope="module")
def pairs(sample):
    """A pair's test rows include its training rows, so that there is something to measure."""
    corpora = {}
    for number, pair in enumerate(DESIGN.pairs):
        lacking = dict.fromkeys(["gap_tags", "source_tags"]) if pair == "en-mr-small" else {}
        rows = [row | lacking | {"pair": pair} for row in sample["train"].to_list()[number::7]]
        rows[0] |= {"source": "<script>", "words": ["<i>", *rows[0]["words"][1:]]}
        splits = {"train": rows[:12], "dev": rows[6:16], "test": rows}
        corpora[pair] = splits
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(runner, "public_rows", lambda name, split: corpora[name][split])
        patch.setattr(runner, "describe_hardware", lambda _: "a test")
        forget_corpora()
        yield corpora
    forget_corpora()


@pytest.fixture(scope="module")
def results(pairs, tmp_path_factory):
    folder = tmp_path_factory.mktemp("results")
    plan = DESIGN.plan("ro-en", "single-pair", METHODS, 0) + DESIGN.plan("ro-en", "single-pair", "nash", 1)
    for run in plan + DESIGN.plan(DESIGN.pairs, "multi-pair", "ls", 0):
        complete(DESIGN, run, folder, "cpu", keep_model=run.method == "nash")
    return Results(folder)


@pytest.fixture(scope="module")
def tables(results):
    return paper_tables(results)


def cell(table, *key):
    return table.set_index(["pair", "system", "metric"]).loc[key]


def test_a_zero_shot_run_reads_only_its_pairs_test_split(pairs, tmp_path, monkeypatch):
    for split in ("train", "dev"):
        monkeypatch.delitem(pairs["si-en"], split)
    forget_corpora()
    run = Run("zero-shot", "si-en", "ls", 0)
    complete(DESIGN, run, tmp_path, "cpu", keep_model=True)
    card, result = qe.load(tmp_path / "models" / run.name).card, Results(tmp_path).records[run].pairs["si-en"]
    assert set(card.pairs) == set(DESIGN.pairs) - {"si-en"}
    assert card.thresholds == result.answers["test"]["tuned"].thresholds and list(result.metrics) == ["test"]


@pytest.mark.parametrize("profile", ["smoke", "cpu", "large", "paper"])
def test_all_methods_get_one_budget(profile):
    design = Design.of("mtl", profile)
    for run in design.plan(design.pairs, SETTINGS, METHODS, 0):
        recipes = [design.recipe_of(one) for one in (run, run._replace(method="ls"))]
        assert recipes[0].model_dump(exclude={"method"}) == recipes[1].model_dump(exclude={"method"})


def test_stored_predictions_give_the_models_own_metrics(pairs, results, tables):
    models = [qe.load(results.folder / "models" / f"single-pair_ro-en_nash_{seed}", device="cpu") for seed in (0, 1)]
    checks = [("table-1", "pearson"), ("table-1", "pooled_f1_mult"), ("table-4", "tuned_consistency_spearman")]
    for table, metric in [*checks, ("accuracy-single-pair", "tuned_words_mcc")]:
        reports = [
            qe.evaluate(model, pairs["ro-en"]["test"], tuned="tuned" in metric, include_trained=True)
            for model in models
        ]
        values = [report[metric.removeprefix("tuned_")] for report in reports]
        found = cell(tables[table], "ro-en", "nash", metric)
        assert (found["value"], found["spread"]) == pytest.approx((np.mean(values), np.std(values, ddof=1)), abs=1e-5)
        assert found["value_low"] < found["value"] < found["value_high"]


def test_a_gain_is_the_difference_of_the_means_over_all_seeds(pairs, results, tables):
    digest = pd.read_csv(results.folder / "metrics.csv").query("split == 'test' and setting == 'single-pair'")
    value = digest.set_index(["method", "seed", "metric"])["value"]
    for metric, baseline in {"pearson": "stl-sentence", "pooled_f1_mult": "stl-word"}.items():
        expected = (value["nash", 0, metric] + value["nash", 1, metric]) / 2 - value[baseline, 0, metric]
        assert cell(tables["table-1"], "ro-en", "nash", metric)["gain"] == pytest.approx(expected, abs=1e-5)
    answers = [results.records["single-pair", "ro-en", m, 0].pairs["ro-en"].answers for m in ("ls", "stl-sentence")]
    gold = [row["da"] for row in pairs["ro-en"]["test"]]
    p = qe.williams_test(gold, *(one["test"]["argmax"].scores for one in answers))
    assert cell(tables["table-1"], "ro-en", "ls", "pearson")["p"] == pytest.approx(p)
    stl, joint = (cell(tables["table-4"], "ro-en", system, "tuned_consistency_pearson") for system in ("stl", "nash"))
    assert joint["gain"] == pytest.approx(stl["value"] - joint["value"])


def test_tuning_never_loses_on_dev_and_the_tables_use_the_same_thresholds(results, tables):
    for record in results.records.values():
        for dev in (result.metrics["dev"] for result in record.pairs.values()):
            assert all(dev.get(f"tuned_{name}", 0) >= dev.get(name, 0) for name in ("pooled_f1_mult", "words_mcc"))
    stored = results.records["single-pair", "ro-en", "ls", 0].pairs["ro-en"].metrics["test"]["tuned_pooled_f1_mult"]
    assert cell(tables["words-single-pair"], "ro-en", "ls", "tuned_pooled_f1_mult")["value"] == pytest.approx(stored)


def test_what_was_not_run_shows_as_missing(results, tables, tmp_path):
    shown = readable(tables["table-2"])["Pearson"]
    assert list(shown.loc["si-en", "nash"]) == ["missing", "", "0.6957 (+3.0)"]
    assert "[" in shown.loc["en-mr-small", "ls"]["ours"] and shown.loc["en-mr-small", "ls"]["gain"] == ""
    assert set(claims(results)["verdict"]) == {"runs missing"}
    write_tables(results, tmp_path)
    assert {f"table-{number}.tex" for number in "12346789"} <= {path.name for path in tmp_path.iterdir()}
    assert "0.8985* (+0.3)" in (tmp_path / "table-1-full.tex").read_text()


def test_the_tables_have_the_papers_layout(pairs, results, tables):
    shown = {name: laid_out(results.study, results.study.tables[name], tables[name]) for name in tables}
    assert list(shown["table-1"].index) == ["En-Mr-Small", "Ne-En", "Si-En", "Et-En", "Ro-En", "Ru-En", "En-De"]
    headers = ["STL", "LS-MTL", "+/- %", "Nash-MTL", "+/- %"]
    assert list(shown["table-1"]["Sentence-Level (r)"]) == headers
    words = shown["table-1"]["Word-Level (F1)"].loc["Ro-En"]
    assert list(words.index) == [*headers, "Constant"]
    assert float(words.iloc[2].rstrip("%")) == pytest.approx(
        100 * (float(words.iloc[1][:6]) - float(words.iloc[0])), abs=0.02
    )
    gold = [row["tags"] + row["gap_tags"] for row in pairs["ro-en"]["test"]]
    constant = [["BAD"] * len(row["tags"]) + ["OK"] * len(row["gap_tags"]) for row in pairs["ro-en"]["test"]]
    assert words["Constant"] == f"{qe.word_metrics(gold, constant)['f1_mult']:.4f}"
    assert list(shown["table-6"].index[:2]) == [("STL", "Single-Pair"), ("STL", "Multi-Pair")]
    assert shown["table-9"].loc["Ro-En"].iloc[-1] == "0.9080"


@pytest.mark.parametrize(
    ("gain", "high", "significant", "mark"),
    [(0.03, 0.05, True, ""), (-0.01, 0.01, False, "*"), (-0.03, -0.01, False, "†")],
)
def test_a_clear_loss_has_a_mark_of_its_own(gain, high, significant, mark):
    assert mark_of({"gain": gain, "gain_high": high, "significant": significant}) == mark


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="Needs LaTeX")
def test_the_latex_compiles(results, tmp_path):
    inputs = [rf"\input{{{name}}}\input{{{name}-full}}\clearpage" for name in write_tables(results, tmp_path)]
    start = r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}"
    (tmp_path / "all.tex").write_text("\n".join([start, *inputs, r"\end{document}"]))
    subprocess.run(["pdflatex", "-halt-on-error", "all.tex"], cwd=tmp_path, stdin=subprocess.DEVNULL, check=True)


def test_a_few_shot_run_goes_on_from_the_zero_shot_model_with_only_its_few_labels(pairs, tmp_path, monkeypatch):
    monkeypatch.delitem(pairs["si-en"], "dev")
    forget_corpora()
    zero_shot, few_shot = DESIGN.plan("si-en", "zero-shot few-shot-100", "nash", 0)
    complete(DESIGN, zero_shot, tmp_path / "kept", "cpu", keep_model=True)
    for folder in ("kept", "trained again"):
        complete(DESIGN, few_shot, tmp_path / folder, "cpu", keep_model=True)
    kept, again = (Results(tmp_path / folder).records[few_shot].pairs for folder in ("kept", "trained again"))
    assert kept["si-en"].answers == again["si-en"].answers
    model = qe.load(tmp_path / "kept/models" / few_shot.name)
    with pytest.raises(qe.InputError, match="trained on all"):
        qe.evaluate(model, pairs["ro-en"]["train"])
    figures = few_shot_figures(Results(tmp_path / "kept"))
    assert list(figures.loc["pearson"].index) == [0, 100] and len(plot_few_shot(figures).axes) == 2


def test_a_few_shot_run_of_an_adapter_recipe_trains_only_an_adapter(pairs, tmp_path):
    design = Design.of("mtl", "smoke", {"adapter_rank": 2})
    plan = design.plan("si-en", "zero-shot few-shot-100", "nash", 0)
    for run in plan:
        complete(design, run, tmp_path, "cpu", keep_model=True)
    before, after = (load_file(tmp_path / "models" / run.name / "model.safetensors") for run in plan)
    changed = [name for name in before if (before[name] != after[name]).any()]
    assert changed and all(name.startswith("encoder.layer.") and before[name].dim() == 2 for name in changed)


def test_the_runs_on_a_pair_share_the_frozen_vectors_of_its_test_rows(pairs, tmp_path, monkeypatch):
    windows, compute = [], FrozenLayers._compute
    monkeypatch.setattr(FrozenLayers, "_compute", lambda self, inputs: windows.extend(inputs) or compute(self, inputs))
    frozen = {"frozen_layers": 1, "freeze_embeddings": True, "adapter_rank": 2, "gaps": "neighbours", "dropout": 0.0}
    design, test = Design.of("mtl", "smoke", frozen), pairs["ro-en"]["test"]
    first, run = design.plan("ro-en", "single-pair", ["ls", "nash"], 0)
    complete(design, first, tmp_path, "cpu")
    count = len(windows)
    complete(design, run, tmp_path, "cpu", keep_model=True)
    assert len(windows) == count >= len(test)
    model = qe.load(tmp_path / "models" / run.name, device="cpu")
    recorded = Results(tmp_path).records[run].pairs["ro-en"].answers["test"]["argmax"].scores
    assert recorded == pytest.approx([one.score for one in model.predictor(test)], abs=1e-3)


def test_a_finished_run_is_not_repeated_and_recipes_do_not_mix(results, tmp_path, monkeypatch):
    monkeypatch.setattr(runner, "train", None)
    run, other = Run("single-pair", "ro-en", "ls", 0), Design.of("mtl", "smoke", {"learning_rate": 1})
    complete(DESIGN, run, results.folder)
    with pytest.raises(qe.InputError, match=r"learning_rate was 0\.005, not 1"):
        complete(other, run._replace(seed=7), results.folder)

    Results(tmp_path).add(results.records[run].model_copy(update={"design": other}))
    shutil.copy(results.path_of(run._replace(method="nash")), tmp_path / "records")
    with pytest.raises(qe.InputError, match="not of the others' design"):
        Results(tmp_path).metrics()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda content: content[:-30], "damaged"),
        (lambda content: gzip.compress(b'{"format_version": 99}'), "format 99, newer"),
        (
            lambda content: gzip.compress(
                gzip.decompress(content).replace(b'"hashes":{"test":"', b'"hashes":{"test":"0')
            ),
            "other ro-en rows",
        ),
    ],
)
def test_a_faulty_record_is_named(results, tmp_path, change, message):
    run = Run("single-pair", "ro-en", "ls", 0)
    (tmp_path / "records").mkdir()
    Results(tmp_path).path_of(run).write_bytes(change(results.path_of(run).read_bytes()))
    with pytest.raises(qe.InputError, match=f"{run.name}.*{message}"):
        paper_tables(Results(tmp_path))


def test_records_hold_no_text_and_examples_escape_it(pairs, results):
    stored = json.dumps(results.records["multi-pair", "all", "ls", 0].model_dump(), ensure_ascii=False)
    assert not any(row["translation"] in stored for row in pairs["ro-en"]["test"])
    page = example_html(results, "single-pair", "ro-en", 0, ["stl", "nash"], 0)
    assert "&lt;script&gt;" in page and "&lt;i&gt;" in page and "<i>" not in page and "missing" not in page


@pytest.mark.parametrize("metric", ["kendall", "tuned_pearson", "mcc"])
def test_a_metric_that_the_tables_cannot_measure_is_refused(results, metric):
    with pytest.raises(qe.InputError, match=f"Unknown metric '{metric}'"):
        figures_of(results, Table(systems=["ls"], metrics=[metric]))


def test_a_table_gives_each_metric_that_the_records_have(results):
    stored = results.records["single-pair", "ro-en", "ls", 0].pairs["ro-en"].metrics["test"]
    figures = figures_of(results, Table(systems=["ls"], metrics=list(stored), pairs=["ro-en"]))
    assert len(stored) == 40
    assert dict(zip(figures["metric"], figures["value"], strict=True)) == pytest.approx(stored, abs=1e-4, nan_ok=True)


def test_an_unknown_setting_is_refused():
    with pytest.raises(qe.InputError, match="Unknown setting 'one-shot'"):
        DESIGN.plan("ro-en", "one-shot", "ls", 0)
