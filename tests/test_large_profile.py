import json
from dataclasses import replace

import pytest
from helpers import METHODS, SOURCE, TRANSLATION, numbers

import qe_mtl_nb as qe
from qe_mtl_nb.modeling.encoders import REVISIONS, XLM_R_LARGE
from qe_mtl_nb.modeling.scale import Scale
from qe_mtl_nb.training.system import architecture_of, tasks_of

pytestmark = pytest.mark.filterwarnings("ignore:The run collapsed")


def test_its_methods_read_the_same_input_through_the_same_heads():
    architectures = {}
    for method in METHODS:
        recipe = qe.Recipe.preset("large", method=method)
        architectures[method] = architecture_of(recipe, tasks_of(recipe, Scale(column="da")), 512)
    joint = architectures["nash"]
    assert architectures["ls"] == joint
    assert architectures["stl-sentence"].heads | architectures["stl-word"].heads == joint.heads
    assert all(replace(architecture, heads=joint.heads) == joint for architecture in architectures.values())


def test_a_few_rows_train_a_small_folder_that_scores_raw_text(small, hub, tmp_path):
    corpus = {"train": small["train"][:4], "dev": small["dev"][:4]}
    trained = qe.train(corpus, qe.Recipe.preset("large"), tmp_path, device="cpu", progress=False)
    assert sum(path.stat().st_size for path in tmp_path.iterdir()) < 16e6
    assert json.loads((tmp_path / "adapter_config.json").read_bytes())["revision"] == REVISIONS[XLM_R_LARGE]
    expected = numbers(trained.predict([SOURCE], [TRANSLATION])[0])
    del trained
    assert numbers(qe.load(tmp_path, device="cpu").predict([SOURCE], [TRANSLATION])[0]) == pytest.approx(
        expected, abs=1e-4
    )
