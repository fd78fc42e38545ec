import numpy as np
import pytest
import torch
from helpers import METHODS, SOURCE, TRANSLATION, new_trainer, numbers, train, weights

import qe_mtl_nb as qe

pytestmark = [
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU"),
    pytest.mark.filterwarnings("ignore:The run collapsed"),
]


@pytest.mark.parametrize("method", METHODS)
def test_float32_training_gives_the_cpus_weights(small, method):
    cpu, gpu = (train(small, device=device, method=method, precision="float32") for device in ("cpu", "cuda"))
    torch.testing.assert_close(weights(cpu), weights(gpu), atol=1e-3, rtol=0)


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


def test_an_ls_step_never_waits_for_the_gpu(small):
    run = new_trainer(small, "cuda", method="ls")
    run.step(*run.batch(0), 0, 1e-3)
    torch.cuda.set_sync_debug_mode("error")
    try:
        outcome = run.step(*run.batch(1), 1, 1e-3)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert outcome.finite
