"""Kills, full disks, and two jobs at once."""

import resource
import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest
import torch
from helpers import SOURCE, train, write_lines

import qe_mtl_nb as qe
from qe_mtl_nb.core.storage import atomic
from qe_mtl_nb.modeling.devices import choose_device
from qe_mtl_nb.modeling.encoders import load_encoder
from qe_mtl_nb.scoring.predictors import SingleModel
from qe_mtl_nb.training.checkpoints import open_run

pytestmark = [
    pytest.mark.filterwarnings("ignore:The run collapsed"),
    pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning"),
]


@contextmanager
def no_file_over(size):
    """To a program, this is much like a full disk."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_the_second_job_with_one_output_is_refused(score):
    write_lines("src", [SOURCE])
    with atomic(Path("out.csv")) as draft:
        draft.write_text("the first job's")
        second = score("-s", "src", "-t", "src", "-o", "out.csv")
    assert second.failed and "out.csv is being written by another job" in second.err
    assert Path("out.csv").read_text() == "the first job's" and {path.name for path in Path().iterdir()} == {
        "src",
        "out.csv",
    }


def test_the_second_training_with_one_folder_is_refused(small, tmp_path):
    with (
        open_run(tmp_path, qe.Recipe(), {}, torch.device("cpu")),
        pytest.raises(qe.InputError, match="being written by another job"),
    ):
        train(small, tmp_path)


def test_a_killed_job_goes_on_where_it_stopped(score, monkeypatch):
    write_lines("src", [f"{number} Da." for number in range(1200)])
    command = ["-s", "src", "-t", "src", "-o"]
    assert not score(*command, "unbroken.jsonl").failed
    asked, predict = [], SingleModel.__call__

    def dying(model, rows):
        asked.append(len(rows))
        if len(asked) == 3:
            raise OSError("killed")
        return predict(model, rows)

    monkeypatch.setattr(SingleModel, "__call__", dying)
    assert score(*command, "out.jsonl").failed
    Path(".out.jsonl.0123abcd.partial").write_text("left by a kill")
    assert not score(*command, "out.jsonl").failed
    assert asked == [512, 512, 176, 0, 0, 176]
    assert Path("out.jsonl").read_bytes() == Path("unbroken.jsonl").read_bytes() and not list(Path().glob(".*"))
    assert not score(*command, "out.jsonl").failed and sum(asked[6:]) == 1200


@pytest.mark.parametrize("output", ["model", "ensemble", "out.xlsx", "out.csv"])
def test_a_full_disk_is_one_message_and_a_rerun_works(run, model_folder, output):
    write_lines("src", [f"{number} {SOURCE}" for number in range(1000)])
    command = {
        "model": ["train", "--pair", "sample", "--profile", "smoke", "--set", "max_steps=1"],
        "ensemble": ["ensemble", model_folder, shutil.copytree(model_folder, "copy")],
    }.get(output, ["score", "--model", model_folder, "-s", "src", "-t", "src"])
    with no_file_over(50_000):
        failed = run(*command, "-o", output)
    assert failed.failed and f"error: {output}" in failed.err and "cannot be written" in failed.err, failed.err
    assert not run(*command, "-o", output).failed


def test_a_gpu_that_cannot_compute_gives_way_to_the_cpu(monkeypatch):
    if torch.cuda.is_available():
        pytest.skip("needs a machine whose CUDA does not work")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    with pytest.warns(UserWarning, match="The device cuda cannot be used"):
        assert choose_device().type == "cpu"
        with pytest.raises(qe.InputError, match="not available"):
            choose_device("cuda")


def test_a_cut_download_of_an_encoder_names_its_cause(model_folder, tmp_path):
    shutil.copytree(model_folder, tmp_path, dirs_exist_ok=True)
    (tmp_path / "model.safetensors").write_bytes((model_folder / "model.safetensors").read_bytes()[:-20])
    with pytest.raises(qe.InputError, match=r"Could not load the encoder .*incomplete"):
        load_encoder(str(tmp_path))
