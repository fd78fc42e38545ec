import subprocess
import sys

import numpy as np
import pytest
import torch
from helpers import METHODS, SOURCE, TRANSLATION, killed_at, new_trainer, numbers, train, weights, write_lines

import qe_mtl_nb as qe
from qe_mtl_nb.training.recipe import QE_BERT

pytestmark = [
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU"),
    pytest.mark.filterwarnings("ignore:The run collapsed"),
]
RECIPES = {method: {"method": method} for method in METHODS} | {
    "adapters": {"frozen_layers": 1, "adapter_rank": 2, "gaps": "neighbours", "pooling": "mean", "window": 48},
    "risk": {"tasks": "sentence,word,risk", "nash_every": 2},
    "qe-bert": QE_BERT,
}


@pytest.mark.parametrize("fields", RECIPES.values(), ids=RECIPES)
def test_float32_training_gives_the_cpus_weights(small, fields):
    corpus = {name: [row | {"major_error": float(row["hter"] > 0.2)} for row in rows] for name, rows in small.items()}
    cpu, gpu = (train(corpus, device=device, precision="float32", **fields) for device in ("cpu", "cuda"))
    torch.testing.assert_close(weights(cpu), weights(gpu), atol=1e-3, rtol=0)


def test_float32_pretraining_gives_the_cpus_losses(sample, tmp_path):
    files = [write_lines(tmp_path / side, sample["train"][side]) for side in ("source", "translation")]
    recipe = qe.Recipe.preset("smoke", dropout=0.0, precision="float32")
    cpu, gpu = (qe.pretrain(*files, recipe, tmp_path / name, device=name, progress=False) for name in ("cpu", "cuda"))
    assert gpu == pytest.approx(cpu, abs=1e-3)


@pytest.mark.parametrize(("begun", "ended"), [("cuda", "cuda"), ("cuda", "cpu"), ("cpu", "cuda")])
def test_a_run_resumes_on_either_device(small, tmp_path, begun, ended):
    fields = {"precision": "float32", "evaluate_every": 2}
    with killed_at(3):
        train(small, tmp_path, begun, **fields)
    assert (tmp_path / "checkpoint.safetensors").exists()
    resumed = train(small, tmp_path, ended, **fields)
    torch.testing.assert_close(weights(resumed), weights(train(small, **fields)), atol=1e-3, rtol=0)


def test_torchrun_trains_on_every_gpu_what_the_cpu_trains(sample, tmp_path):
    fields = {"epochs": 1, "dropout": 0.0, "precision": "float32"}
    launcher = ["torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=gpu"]
    command = ["qe_mtl_nb.cli", "train", "--pair=sample", "--profile=smoke", f"--output={tmp_path}"]
    settings = [f"--set={name}={value}" for name, value in fields.items()]
    done = subprocess.run([sys.executable, "-m", *launcher, "-m", *command, *settings], capture_output=True, text=True)
    assert done.returncode == 0 and "destroy_process_group" not in done.stderr, done.stderr
    torch.testing.assert_close(weights(qe.load(tmp_path)), weights(train(sample, **fields)), atol=1e-3, rtol=0)


def test_the_default_precision_learns_and_the_model_opens_on_a_cpu(small, tmp_path):
    rows = small["train"][:16]
    train({"train": rows, "dev": rows}, tmp_path, None, epochs=80, learning_rate=5e-3, micro_batches=2)
    report = qe.evaluate(qe.load(tmp_path, device="cpu"), rows, include_trained=True)
    assert report["pearson"] > 0.9 and report["words_mcc"] > 0.6


@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-3), ("bfloat16", 0.1)])
def test_scoring_gives_the_cpus_numbers(model, model_folder, precision, tolerance):
    gpu, texts = qe.load(model_folder, precision=precision), ([SOURCE, SOURCE * 99], [TRANSLATION, TRANSLATION * 99])
    assert gpu.predictor.device.type == "cuda"
    for ours, expected in zip(gpu.predict(*texts), model.predict(*texts), strict=True):
        assert np.allclose(numbers(ours), numbers(expected), atol=tolerance, rtol=tolerance)


@pytest.mark.parametrize("name", ["ready-made", "fast"])
def test_a_shipped_model_gives_the_cpus_numbers(name, sample):
    rows = sample["dev"][:8]
    found = [qe.load(name, device=device).predict(rows["source"], rows["translation"]) for device in ("cpu", "cuda")]
    for cpu, gpu in zip(*found, strict=True):
        assert np.allclose([gpu.risk, *numbers(gpu)], [cpu.risk, *numbers(cpu)], atol=1e-3)


def test_an_ls_step_never_waits_for_the_gpu(small):
    run = new_trainer(small, "cuda", method="ls")
    run.step(*run.batch(0), 0, 1e-3)
    torch.cuda.set_sync_debug_mode("error")
    try:
        outcome = run.step(*run.batch(1), 1, 1e-3)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert outcome.finite
