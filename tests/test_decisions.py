"""Spans, the disagreement flag, acceptance thresholds and the comparison of systems."""

from pathlib import Path

import numpy as np
import pytest
from helpers import rows, train, write_lines
from hypothesis import given
from hypothesis import strategies as st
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


@given(st.lists(st.tuples(st.integers(0, 6), st.booleans()), min_size=1), st.floats(0, 0.9), st.sampled_from([1, -1]))
def test_the_threshold_accepts_the_most_rows_within_the_limit(labelled, limit, sign):
    scores, wrong = map(np.array, zip(*labelled, strict=True))
    allowed = [score for score in scores if wrong[sign * scores >= sign * score].mean() <= limit]
    expected = min(allowed, key=lambda score: sign * score, default=None)
    assert Acceptance.of(scores, wrong, limit, higher_is_better=sign > 0).threshold == expected


def test_the_printed_threshold_accepts_the_rows_that_it_says():
    for sign in (1, -1):
        scores = sign * np.array([0.9, 0.12345678, 0.12345661])
        printed = float(str(Acceptance.of(scores, [False, False, True], 0, sign > 0)).split()[3].rstrip(":"))
        assert list(sign * scores >= sign * printed) == [True, True, False]


def test_threshold_on_labelled_rows(run, model, model_folder, sample):
    split = sample["train"]
    found = qe.acceptance(model, split, 0.1, acceptable=70)
    accepted = np.array([one.score for one in model.predictor(split.to_list())]) >= found.threshold
    assert accepted.sum() > 20 and (np.array(split["da"])[accepted] < 70).mean() <= 0.1
    assert qe.acceptance(model, split).curve["errors"].iloc[-1] == np.count_nonzero(split["hter"])
    options = ["--pair", "sample", "--split", "train", "--error-rate", 0.1, "--acceptable", 70, "--device", "cpu"]
    assert run("threshold", "--model", model_folder, *options, "--plot", "curve.png").out.strip() == str(found)
    assert Path("curve.png").read_bytes().startswith(b"\x89PNG")


def test_a_threshold_needs_a_share_and_labels(model, sample):
    with pytest.raises(qe.InputError, match="share such as"):
        qe.acceptance(model, sample["dev"], 5)
    with pytest.raises(qe.InputError, match=r"row 1: .* needs 'da'"):
        qe.acceptance(model, [row | {"da": None} for row in sample["dev"]], acceptable=70)


def test_two_systems_get_scipys_paired_test_in_either_direction():
    low, high = [1.0, 5, 3, 8], [2.0, 5.5, 5, 8.2]
    test = ttest_rel(high, low)
    for higher_is_better, better in [(True, "high"), (False, "low")]:
        (row,) = compare_systems({"low": low, "high": high}, higher_is_better).itertuples()
        assert row.better == better
        assert (row.p, row.low, row.high) == pytest.approx((test.pvalue, *test.confidence_interval()))


def test_a_system_gains_nothing_by_leaving_rows_empty():
    (row,) = compare_systems({"skips": [9, 9, None, None], "tries": [9, 9, 2, None], "x": [0] * 4})[:1].itertuples()
    assert (row.better, row.worse) == ("tries", "skips")


def test_score_compares_several_translation_files(score, sample):
    perfect = [row for row in sample["train"] if row["hter"] == 0]
    write_lines("src", [row["source"] for row in perfect])
    for name in ["good", "same"]:
        write_lines(name, [row["translation"] for row in perfect])
    write_lines("lazy", [row["translation"] * (number % 2) for number, row in enumerate(perfect)])
    result = score("-s", "src", "-t", "lazy", "-t", "good", "-t", "same")
    assert [row["system"] for row in rows(result)] == [name for name in ["lazy", "good", "same"] for _ in perfect]
    verdicts = {frozenset(line[:2]): line[-1] for line in map(str.split, result.err.splitlines()[-4:-1])}
    assert (verdicts[frozenset(["good", "lazy"])], verdicts[frozenset(["good", "same"])]) == ("True", "False")


@pytest.mark.filterwarnings("ignore:The run collapsed")
def test_a_pair_with_enough_dev_rows_gets_its_own_thresholds(sample):
    labelled = sample["train"].to_list()
    unseen = [row | {"pair": "en-de"} for row in sample["dev"].to_list() * 3][:99]
    dev = [row | {"pair": "ro-en"} for row in labelled[:100]] + unseen
    model = train({"train": labelled, "dev": dev}, epochs=6, evaluate_every=100)
    own, overall = model.card.pair_thresholds["ro-en"]["words"], model.card.thresholds["words"]
    assert list(model.card.pair_thresholds) == ["ro-en"] and own != overall
    assert qe.evaluate(model, dev) == model.card.dev_metrics

    texts = [row["source"] for row in labelled], [row["translation"] for row in labelled]
    for pair, threshold in {"ro-en": own, "en-de": overall, None: overall}.items():
        words = [word for estimate in model.predict(*texts, pair) for word in estimate.words]
        assert any(min(own, overall) < word.p_bad < max(own, overall) for word in words)
        assert all((word.tag == "BAD") == (word.p_bad > threshold) for word in words)
    unnamed = [row | {"pair": None} for row in dev[:100]]
    assert qe.evaluate(model, dev[:100])["words_mcc"] > qe.evaluate(model, unnamed)["words_mcc"]
