"""Two real processes must give what one gives. Starting them is slow, so each launcher does all of its work at once."""

import json
import os
import socket
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch
from helpers import train, weights, write_lines

import qe_mtl_nb as qe

pytestmark = pytest.mark.filterwarnings("ignore:The run collapsed")
TORCHRUN = "torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --master-port {port}"
ACCELERATE = (
    "accelerate.commands.launch --multi_gpu --num_processes 2 --main_process_ip 127.0.0.1 --main_process_port {port}"
)
PROGRAM = """
import atexit, contextlib, json, os, pathlib, runpy, sys

# The first handler to register runs last, as Python begins to shut down.
tasks, rank = pathlib.Path("/proc/self/task"), int(os.environ["RANK"])
threads = lambda: "".join(path.read_text() for path in tasks.glob("*/comm"))
atexit.register(lambda: pathlib.Path(f"threads.{rank}").write_text(threads()))

import qe_mtl_nb as qe

model, commands = json.loads(sys.argv[1])
for name, command in commands.items():
    sys.argv = ["qe-mtl", *command, "--device", "cpu"]
    with open(f"{name}.{rank}", "w") as file, contextlib.redirect_stdout(file):
        try:
            runpy.run_module("qe_mtl_nb.cli", run_name="__main__")
        except SystemExit as exit:
            assert not exit.code, exit.code

estimates = qe.load(model, device="cpu").predict(["Da."] * (rank + 1), [["Yes.", "A dog."][rank]] * (rank + 1))
pathlib.Path(f"own.{rank}").write_text(json.dumps([estimate.score for estimate in estimates]))
"""
SHORT = {"epochs": 1, "dropout": 0.0, "evaluate_every": 100}
TRAININGS = {
    # 144 rows in batches of 13 leave a last batch of one row, and so one process with nothing.
    "nash": SHORT | {"method": "nash", "batch_size": 13},
    "ls": SHORT | {"method": "ls"},
    "everything": SHORT | {"method": "nash", "nash_every": 3, "micro_batches": 2, "precision": "bfloat16"},
}


def settings(fields):
    return ["--profile", "smoke", *(f"--set={name}={value}" for name, value in fields.items())]


def texts_of(sample):
    return [*sample["train"]["source"], ""] * 5, [*sample["train"]["translation"], "alone"] * 5


def launch(launcher, folder, sample, model_folder):
    for name, lines in zip(["src", "mt"], texts_of(sample), strict=True):
        write_lines(folder / name, lines)
    for side in ("source", "translation"):
        write_lines(folder / side, sample["train"][side])
    commands = {name: ["train", "--pair", "sample", "-o", name, *settings(TRAININGS[name])] for name in TRAININGS}
    commands["score"] = ["score", "--model", str(model_folder), "-s", "src", "-t", "mt"]
    commands["pretrain"] = ["pretrain", "-s", "source", "-t", "translation", "-o", "encoder", *settings(SHORT)]
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    (folder / "program.py").write_text(PROGRAM)
    program = ["program.py", json.dumps([str(model_folder), commands])]
    done = subprocess.run(
        [sys.executable, "-m", *launcher.format(port=port).split(), *program],
        cwd=folder,
        env=os.environ | {"OMP_NUM_THREADS": "1", "QE_MTL_CACHE": str(folder)},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stderr


@pytest.fixture(scope="module", params=[TORCHRUN, ACCELERATE], ids=["torchrun", "accelerate"])
def launched(request, sample, model_folder, tmp_path_factory):
    """The folder that two processes worked in, and what each wrote under some name."""
    folder = tmp_path_factory.mktemp("launched")
    launch(request.param, folder, sample, model_folder)
    return SimpleNamespace(folder=folder, by=lambda name: [(folder / f"{name}.{rank}").read_text() for rank in "01"])


@pytest.mark.parametrize(("name", "tolerance"), [("nash", 1e-3), ("ls", 1e-3), ("everything", 0.05)])
def test_training(launched, sample, name, tolerance):
    two, one = qe.load(launched.folder / name), train(sample, **TRAININGS[name])
    assert [printed.count("test:") for printed in launched.by(name)] == [1, 0]
    untrained = train(sample, **TRAININGS[name] | {"max_steps": 1, "learning_rate": 1e-20})
    assert torch.dist(weights(two), weights(one)) < tolerance * torch.dist(weights(one), weights(untrained))
    assert two.history.steps[-1].weights == pytest.approx(one.history.steps[-1].weights, rel=tolerance)


def test_scoring(launched, sample, model):
    two = [json.loads(line) for line in "".join(launched.by("score")).splitlines()]
    one = model.predict(*texts_of(sample))
    assert [row["score"] for row in two] == pytest.approx([estimate.score for estimate in one], abs=1e-4)
    assert [[word["text"] for word in row["words"]] for row in two] == [[w.text for w in e.words] for e in one]


def test_pretraining(launched, tmp_path):
    files, recipe = [launched.folder / "source", launched.folder / "translation"], qe.Recipe.preset("smoke", **SHORT)
    two, one = (
        qe.pretrain(*files, recipe, folder, progress=False) for folder in [launched.folder / "encoder", tmp_path]
    )
    assert [printed.count("step 0:") for printed in launched.by("pretrain")] == [1, 0]
    assert two == pytest.approx(one, abs=1e-4)


def test_in_a_users_own_program_each_process_scores_its_own_rows(launched, model):
    found = [score for printed in launched.by("own") for score in json.loads(printed)]
    expected = model.predict(["Da."] * 3, ["Yes.", "A dog.", "A dog."])
    assert found == pytest.approx([estimate.score for estimate in expected], abs=1e-4)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_gloos_threads_end_before_python_does(launched):
    """One that is left aborts its process, though only now and then."""
    assert all(threads and "gloo_runloop" not in threads for threads in launched.by("threads"))
