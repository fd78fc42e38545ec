"""Spans, the disagreement flag, acceptance thresholds and the comparison of systems."""

from pathlib import Path

import numpy as np
import pytest
from helpers import rows, train, write_lines
from scipy.stats import ttest_rel

import qe_mtl_nb as qe
from qe_mtl_nb.core.rows import Prediction
from qe_mtl_nb.evaluation.systems import compare_systems
from qe_mtl_nb.scoring.acceptance import Acceptance
from qe_mtl_nb.scoring.checks import disagreements
from qe_mtl_nb.scoring.estimates import Estimate, Segment


def estimate_of(text, p_words, score=0.0, p_gap=0.0):
    prediction = Prediction(score, {"words": np.array(p_words), "gaps": np.full(len(p_words) + 1, p_gap)})
    return Estimate.of(Segment("Da.", text, None, True), prediction, {"words": 0.5, "gaps": 0.5}, [])


def test_neighbouring_bad_words_merge_into_spans():
    assert estimate_of("👍 big  cat sat down", [0.1, 0.6, 0.9, 0.2, 0.7]).to_dict()["spans"] == [
        {"text": "big  cat", "start": 2, "end": 10, "p_bad": 0.9},
        {"text": "down", "start": 15, "end": 19, "p_bad": 0.7},
    ]


@pytest.mark.parametrize(
    ("score", "p_word", "p_gap", "flagged"),
    [(100, 0.9, 0, True), (100, 0.1, 0, False), (0, 0.1, 0, True), (0, 0.9, 0, False), (0, 0.1, 0.9, False)],
)
def test_a_score_and_tags_that_disagree_are_flagged(model, score, p_word, p_gap, flagged):
    assert bool(disagreements(estimate_of("a b", [p_word] * 2, score, p_gap), model.card)) == flagged


@pytest.mark.parametrize(
    ("size", "chance_of_error", "least_found"),
    [(30, lambda s: 0.6 - 0.3 * s, 0), (1000, lambda s: 0.06 + 0 * s, 0), (3000, lambda s: 0.8 * (1 - s) ** 3, 0.9)],
    ids=["few rows", "just over the limit", "a good model"],
)
@pytest.mark.parametrize("sign", [1, -1])
def test_the_error_rate_holds_on_fresh_rows(size, chance_of_error, least_found, sign):
    random, fresh = np.random.default_rng(0), np.linspace(0, 1, 10_001)
    true_rates = []
    for _ in range(200):
        scores = random.random(size)
        wrong = random.random(size) < chance_of_error(scores)
        if (threshold := Acceptance.of(sign * scores, wrong, 0.05, sign > 0).threshold) is not None:
            true_rates.append(chance_of_error(fresh[fresh >= sign * threshold]).mean())
    assert np.sum(np.array(true_rates) > 0.05) <= 10 and len(true_rates) >= 200 * least_found


def test_without_a_threshold_it_says_how_many_rows_it_would_take():
    few = Acceptance.of(range(58), [False] * 58, 0.05, True)
    assert few.threshold is None and "at least 59 accepted rows" in str(few) and "about 59 labelled" in str(few)
    assert Acceptance.of(range(59), [False] * 59, 0.05, True).threshold == 0
    assert "unlikely to help" in str(Acceptance.of(range(500), [True] * 500, 0.05, True))


def test_the_printed_threshold_accepts_the_rows_that_it_says():
    for sign in (1, -1):
        scores = sign * np.repeat([0.9, 0.12345678, 0.12345661], 100)
        printed = float(
            str(Acceptance.of(scores, np.repeat([False, False, True], 100), 0.05, sign > 0)).split()[3].rstrip(":")
        )
        assert list(sign * scores[::100] >= sign * printed) == [True, True, False]


def test_threshold_on_labelled_rows(run, model, model_folder, sample):
    split = sample["train"]
    found = qe.acceptance(model, split, 0.1, acceptable=70, include_trained=True)
    accepted = np.array([one.score for one in model.predictor(split.to_list())]) >= found.threshold
    assert accepted.sum() > 20 and (np.array(split["da"])[accepted] < 70).mean() <= 0.1
    assert qe.acceptance(model, split, include_trained=True).curve["errors"].iloc[-1] == np.count_nonzero(split["hter"])
    options = ["--pair", "sample", "--split", "train", "--error-rate", 0.1, "--acceptable", 70, "--device", "cpu"]
    refused = run("threshold", "--model", model_folder, *options)
    assert refused.failed and "trained on all 144" in refused.err
    assert run(
        "threshold", "--model", model_folder, *options, "--include-trained", "--plot", "curve.png"
    ).out.strip() == str(found)
    assert Path("curve.png").read_bytes().startswith(b"\x89PNG")


def test_a_threshold_needs_a_share_and_labels(model, sample):
    with pytest.raises(qe.InputError, match="share such as"):
        qe.acceptance(model, sample["dev"], 5)
    with pytest.raises(qe.InputError, match=r"row 1: .* needs 'da'"):
        qe.acceptance(model, [row | {"da": None, "hter": None} for row in sample["dev"]], acceptable=70)
    only_hter = [row | {"da": None} for row in sample["dev"]]
    errors = qe.acceptance(model, only_hter, acceptable=0.2).curve["errors"].iloc[-1]
    assert errors == sum(row["hter"] > 0.2 for row in only_hter) > 0


def test_two_systems_get_scipys_paired_test_in_either_direction():
    low, high = [1.0, 5, 3, 8], [2.0, 5.5, 5, 8.2]
    test = ttest_rel(high, low)
    for higher_is_better, better in [(True, "high"), (False, "low")]:
        (row,) = compare_systems({"low": low, "high": high}, higher_is_better).itertuples()
        assert (row.first, row.better) == (better, better if test.pvalue < 0.05 else "neither")
        assert (row.p, row.low, row.high) == pytest.approx((test.pvalue, *test.confidence_interval()))


def test_a_system_gains_nothing_by_leaving_rows_empty():
    (row,) = compare_systems({"skips": [9, 9, None, None], "tries": [9, 9, 2, None], "x": [0] * 4})[:1].itertuples()
    assert (row.first, row.second) == ("tries", "skips")


def test_score_compares_several_translation_files(score, sample):
    perfect = [row for row in sample["train"] if row["hter"] == 0]
    write_lines("src", [row["source"] for row in perfect])
    for name in ["good", "same"]:
        write_lines(name, [row["translation"] for row in perfect])
    write_lines("lazy", [row["translation"] * (number % 2) for number, row in enumerate(perfect)])
    result = score("-s", "src", "-t", "lazy", "-t", "good", "-t", "same")
    assert [row["system"] for row in rows(result)] == [name for name in ["lazy", "good", "same"] for _ in perfect]
    verdicts = {frozenset(line[:2]): line[-1] for line in map(str.split, result.err.splitlines()[-4:-1])}
    assert (verdicts[frozenset(["good", "lazy"])], verdicts[frozenset(["good", "same"])]) == ("good", "neither")


@pytest.mark.filterwarnings("ignore:The run collapsed")
def test_a_pair_with_enough_dev_rows_gets_its_own_thresholds(sample):
    labelled = sample["train"].to_list()
    unseen = [row | {"pair": "en-de"} for row in sample["dev"].to_list() * 3][:99]
    dev = [row | {"pair": "ro-en"} for row in labelled[:100]] + unseen
    model = train({"train": labelled, "dev": dev}, epochs=6, evaluate_every=100)
    own, overall = model.card.pair_thresholds["ro-en"]["words"], model.card.thresholds["words"]
    assert list(model.card.pair_thresholds) == ["ro-en"] and own != overall
    assert qe.evaluate(model, dev, include_trained=True) == model.card.dev_metrics

    texts = [row["source"] for row in labelled], [row["translation"] for row in labelled]
    for pair, threshold in {"ro-en": own, "en-de": overall, None: overall}.items():
        words = [word for estimate in model.predict(*texts, pair) for word in estimate.words]
        assert any(min(own, overall) < word.p_bad < max(own, overall) for word in words)
        assert all((word.tag == "BAD") == (word.p_bad > threshold) for word in words)
    unnamed = [row | {"pair": None} for row in dev[:100]]
    assert (
        qe.evaluate(model, dev[:100], include_trained=True)["words_mcc"]
        > qe.evaluate(model, unnamed, include_trained=True)["words_mcc"]
    )


def test_a_model_is_not_judged_on_the_rows_that_it_or_its_parent_trained_on(model, model_folder, sample, small):
    respaced = [row | {"source": f" {row['source']} "} for row in sample["train"]]
    child = train({"train": small["dev"], "dev": small["dev"]}, encoder=str(model_folder))
    for one in (model, child):
        with pytest.warns(UserWarning, match="trained on 144 of 174"):
            report = qe.evaluate(one, respaced + sample["test"].to_list())
        assert report == qe.evaluate(one, sample["test"]) and "left out as trained on:144" in report.signature
