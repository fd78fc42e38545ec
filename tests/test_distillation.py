import pytest
from helpers import train

import qe_mtl_nb as qe
from qe_mtl_nb.training import distillation

pytestmark = pytest.mark.filterwarnings("ignore:The run collapsed")


def test_each_row_that_people_labelled_gets_its_own_answer_and_made_up_rows_stay(small, monkeypatch):
    monkeypatch.setattr(distillation, "_CHUNK_ROWS", 2)
    teacher = train(small)
    sample = qe.load_corpus("sample")["train"].to_list()
    made_up = qe.make_up_errors([row for row in sample if row["hter"] == 0], count=1, seed=0)
    by_people = [row | {"da": None, "tags": None} for row in sample[:5]]

    taught = distillation.taught_rows([by_people[0], *made_up, *by_people[1:]], teacher)

    assert taught[1:3] == list(made_up)
    for row, answer in zip([taught[0], *taught[3:]], teacher.predictor(by_people), strict=True):
        assert row["da"] == pytest.approx(answer.score, abs=1e-3) and len(row["tags"]) == len(row["words"])
    assert all(row["da"] is None for row in by_people)
