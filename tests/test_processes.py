"""Two real processes must give what one gives."""

import json
import os
import socket
import subprocess
import sys

import pytest
import torch
from helpers import train, weights, write_lines

import qe_mtl_nb as qe

pytestmark = pytest.mark.filterwarnings("ignore:The run collapsed")
TORCHRUN = "torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --master-port {port}"
ACCELERATE = (
    "accelerate.commands.launch --multi_gpu --num_processes 2 --main_process_ip 127.0.0.1 --main_process_port {port}"
)


def launch(launcher, *arguments, program=("-m", "qe_mtl_nb.cli")):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", *launcher.format(port=port).split(), *program, *map(str, arguments)]
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    done = subprocess.run([*command, "--device", "cpu"], env=environment, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize(
    ("launcher", "fields", "tolerance"),
    [
        # 144 rows in batches of 13 leave a last batch of one row, and so one process with nothing.
        (TORCHRUN, {"method": "nash", "batch_size": 13}, 1e-3),
        (ACCELERATE, {"method": "ls"}, 1e-3),
        (TORCHRUN, {"method": "nash", "nash_every": 3, "micro_batches": 2, "precision": "bfloat16"}, 0.05),
    ],
    ids=["nash", "ls", "everything"],
)
def test_training(sample, tmp_path, launcher, fields, tolerance):
    fields = fields | {"epochs": 1, "dropout": 0.0, "evaluate_every": 100}
    settings = [f"--set={name}={value}" for name, value in fields.items()]
    printed = launch(launcher, "train", "--pair", "sample", "--profile", "smoke", "-o", tmp_path, *settings)
    two, one = qe.load(tmp_path), train(sample, **fields)
    assert printed.count("test:") == 1
    untrained = train(sample, **fields | {"max_steps": 1, "learning_rate": 1e-20})
    assert torch.dist(weights(two), weights(one)) < tolerance * torch.dist(weights(one), weights(untrained))
    assert two.history.steps[-1].weights == pytest.approx(one.history.steps[-1].weights, rel=tolerance)


@pytest.mark.parametrize("launcher", [TORCHRUN, ACCELERATE], ids=["torchrun", "accelerate"])
def test_scoring(sample, model, model_folder, tmp_path, launcher):
    sources = [*sample["train"]["source"], ""] * 5
    translations = [*sample["train"]["translation"], "alone"] * 5
    files = ["-s", write_lines(tmp_path / "src", sources), "-t", write_lines(tmp_path / "mt", translations)]
    two = [json.loads(line) for line in launch(launcher, "score", "--model", model_folder, *files).splitlines()]
    one = model.predict(sources, translations)
    assert [row["score"] for row in two] == pytest.approx([estimate.score for estimate in one], abs=1e-4)
    assert [[word["text"] for word in row["words"]] for row in two] == [[w.text for w in e.words] for e in one]


def test_pretraining(sample, tmp_path):
    source, target = (write_lines(tmp_path / side, sample["train"][side]) for side in ("source", "translation"))
    options = ["--profile", "smoke", "--set", "epochs=1", "--set", "dropout=0", "-o", tmp_path / "two"]
    printed = launch(TORCHRUN, "pretrain", "-s", source, "-t", target, *options)
    recipe = qe.Recipe.preset("smoke", epochs=1, dropout=0.0)
    two, one = (qe.pretrain(source, target, recipe, tmp_path / name, progress=False) for name in ["two", "one"])
    assert printed.count("step 0:") == 1 and two == pytest.approx(one, abs=1e-4)


# `qe-mtl`, which names its threads as Python begins to shut down: the first handler to register runs last.
WATCHED = """
import atexit, pathlib
tasks = pathlib.Path("/proc/self/task")
atexit.register(lambda: print("threads:", *(path.read_text() for path in tasks.glob("*/comm"))))
from qe_mtl_nb.cli import main
main()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_gloos_threads_end_before_python_does(tmp_path):
    """One that is left aborts its process, though only now and then."""
    (program := tmp_path / "watched.py").write_text(WATCHED)
    options = ["--pair", "sample", "--profile", "smoke", "--set", "max_steps=2", "-o", tmp_path / "model"]
    printed = launch(TORCHRUN, "train", *options, program=[program])
    assert printed.count("threads:") == 2 and "gloo_runloop" not in printed


OWN_PROGRAM = """
import os, sys
import qe_mtl_nb as qe
rank = int(os.environ["RANK"])
estimates = qe.load(sys.argv[1], device="cpu").predict(["Da."] * (rank + 1), [["Yes.", "A dog."][rank]] * (rank + 1))
open(f"{sys.argv[2]}/{rank}", "w").write(str([estimate.score for estimate in estimates]))
"""


def test_under_a_users_own_launcher_each_process_scores_its_own_rows(model, model_folder, tmp_path):
    (program := tmp_path / "mine.py").write_text(OWN_PROGRAM)
    launch(TORCHRUN, model_folder, tmp_path, program=[program])
    found = [score for rank in "01" for score in json.loads((tmp_path / rank).read_text())]
    expected = model.predict(["Da."] * 3, ["Yes.", "A dog.", "A dog."])
    assert found == pytest.approx([estimate.score for estimate in expected], abs=1e-4)
