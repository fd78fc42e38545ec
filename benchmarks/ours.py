"""The benchmark's jobs for this library."""

import json
import shutil
from collections import Counter
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import torch
from measuring import run_job, scoring_rate, seconds, training_rate

import qe_mtl_nb as qe
from qe_mtl_nb import cli
from qe_mtl_nb.modeling.devices import choose_device
from qe_mtl_nb.modeling.torch_internals import onednn_linear
from qe_mtl_nb.training.data import TrainingData
from qe_mtl_nb.training.labelled_examples import LabelledExamples
from qe_mtl_nb.training.starting import TrainableModel
from qe_mtl_nb.training.trainer import Trainer

PAIR = "ro-en"


def products() -> dict[str, float]:
    """GFLOP/s in float32, for the shape of XLM-R base's widest layer."""
    device = choose_device()
    inputs, weight = torch.randn(1024, 768, device=device), torch.randn(3072, 768, device=device)
    ways: dict[str, Any] = {"default": torch.nn.functional.linear}
    if device.type == "cpu" and torch.backends.cpu.get_cpu_capability().startswith("AVX"):
        ways["onednn"] = onednn_linear
    work = 2 * len(inputs) * weight.numel() / 1e9
    return {name: work / median(seconds(partial(way, inputs, weight)) for _ in range(99)) for name, way in ways.items()}


def _splits(dev_rows: int) -> dict[str, Any]:
    corpus = qe.load_corpus(PAIR)
    return {"train": corpus["train"], "dev": corpus["dev"].select(range(dev_rows))}


def train(steps: int, preset: str = "paper", method: str = "ls", **fields: Any) -> dict[str, float]:
    splits = _splits(dev_rows=16)
    recipe = qe.Recipe.preset(preset, method=method, max_steps=steps + 1, evaluate_every=steps + 1, **fields)
    return {"rows_per_second": training_rate(lambda: qe.train(splits, recipe, progress=False))}


def _trainer(**fields: Any) -> Trainer:
    recipe = qe.Recipe.preset("paper", **fields)
    data = TrainingData(qe.load_corpus(PAIR), recipe)
    trainable = TrainableModel(recipe, data.tasks, data.scale, choose_device())
    return Trainer(trainable, LabelledExamples(data, trainable))


def _step(trainer: Trainer, number: int) -> None:
    trainer.step(*trainer.batch(number), number, trainer.recipe.learning_rate)


def methods(steps: int, every: int) -> dict[str, float]:
    """Seconds a step. The methods take turns on each batch, so that a drift in the machine's speed hits all alike."""
    runs = {
        "ls": _trainer(method="ls"),
        "nash": _trainer(method="nash"),
        "nash_every": _trainer(method="nash", nash_every=every),
    }
    taken = [{name: seconds(partial(_step, run, number)) for name, run in runs.items()} for number in range(steps + 1)]
    return {name: sum(step[name] for step in taken[1:]) / steps for name in runs}


def profile() -> dict[str, float]:
    """The shares of an LS step's CPU time that its costliest operations take."""
    run = _trainer(method="ls")
    _step(run, 0)
    with torch.profiler.profile() as profiler:
        _step(run, 1)
        _step(run, 2)
    times = Counter({event.key: event.self_cpu_time_total for event in profiler.key_averages()})
    return {name: time / times.total() for name, time in times.most_common(6)}


def fit(output: str, preset: str, **fields: Any) -> dict[str, float]:
    """A whole run, with its checkpoints and its saved model. It starts afresh, as its memory is measured."""
    shutil.rmtree(output, ignore_errors=True)
    return qe.train(_splits(dev_rows=200), qe.Recipe.preset(preset, **fields), output).card.dev_metrics


def score(model: str | None, precision: str, rows: str) -> dict[str, float]:
    """From raw text to estimates, for both levels."""
    estimator = qe.load(model, precision=precision)

    def predict(batch: list[dict[str, str]]) -> object:
        return estimator.predict([row["source"] for row in batch], [row["translation"] for row in batch], PAIR)

    return {"rows_per_second": scoring_rate(predict, json.loads(Path(rows).read_text()))}


def accuracy(model: str | None, precision: str) -> dict[str, float]:
    return dict(qe.evaluate(qe.load(model, precision=precision), qe.load_corpus(PAIR)["dev"]))


def command(arguments: list[str]) -> dict[str, float]:
    return {"seconds": seconds(lambda: cli.app(arguments, standalone_mode=False))}


if __name__ == "__main__":
    run_job(products, train, methods, profile, fit, score, accuracy, command)
