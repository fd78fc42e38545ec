import json
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import torch
from openpyxl import Workbook

import qe_mtl_nb as qe
from qe_mtl_nb.replication import comparisons, runner
from qe_mtl_nb.training.data import TrainingData
from qe_mtl_nb.training.labelled_examples import LabelledExamples
from qe_mtl_nb.training.starting import TrainableModel
from qe_mtl_nb.training.trainer import Trainer

ROOT = Path(__file__).parents[1]
INPUTS = ROOT / "tests/fixtures/inputs"
METHODS = ["stl-sentence", "stl-word", "ls", "nash"]
SOURCE, TRANSLATION = "Pisica neagră doarme pe canapea.", "The cat sleeps on the table."


def train(corpus, output=None, device="cpu", **fields):
    recipe = qe.Recipe.preset("smoke", **{"epochs": 2, "dropout": 0.0} | fields)
    return qe.train(corpus, recipe, output, device=device, progress=False)


def new_trainer(corpus, device="cpu", **fields):
    recipe = qe.Recipe.preset("smoke", **fields)
    data = TrainingData(corpus, recipe)
    trainable = TrainableModel(recipe, data.tasks, data.scale, torch.device(device))
    return Trainer(trainable, LabelledExamples(data, trainable))


@contextmanager
def killed_at(step):
    """The block must be interrupted as it asks for this step's batch."""
    batch = Trainer.batch

    def dying(trainer, number):
        if number == step:
            raise KeyboardInterrupt
        return batch(trainer, number)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Trainer, "batch", dying)
        yield


def weights(model):
    """All weights as one vector, but for attention's key biases: their true gradient is 0, so Adam follows noise."""
    state = model.predictor.model.state_dict()
    return torch.cat([state[name].flatten().cpu() for name in sorted(state) if not name.endswith("key.bias")])


def numbers(estimate):
    return np.array([estimate.score, *(one.p_bad for one in estimate.words + estimate.gaps + estimate.source_words)])


def rows(result):
    """What a command printed."""
    assert not result.failed, result.err
    return [json.loads(line) for line in result.out.splitlines()]


def write_workbook(path, **sheets):
    book = Workbook()
    book.remove(book.active)
    for title, lines in sheets.items():
        sheet = book.create_sheet(title)
        for line in lines:
            sheet.append(line)
    book.save(path)
    return book


def write_lines(path, lines):
    Path(path).write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    return Path(path)


def forget_corpora():
    for cached in (runner.rows_of, comparisons._hash_of):
        cached.cache_clear()
