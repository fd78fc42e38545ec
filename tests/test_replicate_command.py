"""`qe-mtl replicate` and its notebooks, through papermill, in the smoke profile."""

import json
import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import nbformat
import pandas as pd
import psutil
import pytest
from helpers import write_lines

from qe_mtl_nb.replication import replicate
from qe_mtl_nb.replication.design import Design
from qe_mtl_nb.replication.jobs import NOTEBOOKS, Job, run_locally
from qe_mtl_nb.replication.results import Results

SMOKE = ["replicate", "--profile", "smoke", "--pair", "en-mr-small", "--setting", "single-pair", "-o", "out"]


def test_the_grid_goes_on_after_a_failure_and_then_runs_only_what_is_left(run, corpora, monkeypatch):
    Path("my_rules.py").write_text("def equal(gram):\n    return [1, 1]\n")
    monkeypatch.setenv("PYTHONPATH", ".")
    monkeypatch.syspath_prepend(Path.cwd())
    methods = ["--method", "stl-word", "--method", "nash", "--method", "my_rules.equal"]
    obstacle = Path("out/models/single-pair_en-mr-small_stl-word_0/checkpoint.safetensors")
    obstacle.parent.mkdir(parents=True)
    obstacle.write_text("damaged")
    first = run(*SMOKE, *methods, "--device", "cpu", "--device", "cpu")
    assert first.failed and "1 failed" in first.err and "checkpoint.safetensors is damaged" in first.err, first.out
    assert {path.stem for path in Path("out/reports").iterdir()} == {"single-pair_en-mr-small", "tables", "qualitative"}
    assert "### my_rules.equal, seed 0" in Path("out/reports/single-pair_en-mr-small.ipynb").read_text("utf-8")
    table = pd.read_csv("out/tables/table-1-full.csv").dropna(subset="value")
    assert Path("out/tables/table-5.tex").exists()
    assert set(table["system"]) == {"nash", "constant"} and set(table["pair"]) == {"en-mr-small"}

    obstacle.unlink()
    monkeypatch.setattr(replicate, "_reports", lambda *_: [])
    second = run(*SMOKE, *methods, "--cluster", "local", "--submit", "timeout_min=5")
    assert not second.failed and "1 of 3 trainings to do" in second.out, second.err
    assert set(pd.read_csv("out/metrics.csv")["method"]) == set(methods[1::2])
    other = run(*SMOKE, "--set", "dropout=0.3")
    assert other.failed and "another recipe" in other.err


def test_the_plan(run):
    printed = run("replicate", "--dry-run").out
    assert "60 of 60 trainings" in printed and printed.count("multi-pair") == 4 and not Path("runs").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--pair en-mr", "Did you mean 'en-mr-small'"),
        ("--setting zeroshot", "Did you mean 'zero-shot'"),
        ("--profile fine-tune", "Unknown profile"),
        ("--seed one", "seed cannot be 'one'"),
        ("--method nsah", "Did you mean 'nash'"),
        ("--method no_such_module.rule", "PYTHONPATH"),
        ("--set method=ls", "other than method"),
        ("--device gpu", "not available"),
        ("--cluster pbs", "Unknown cluster"),
        ("--submit mem_gb=8", "--cluster"),
    ],
)
def test_faults(run, arguments, message):
    result = run("replicate", "--dry-run", *arguments.split())
    assert result.failed and message in result.err


def test_a_misspelt_parameter_fails_the_notebook(tmp_path):
    job = Job("experiment", tmp_path / "out.ipynb", {"seed": 1, "profile": "smoke", "output": str(tmp_path)})
    ((_, fault),) = run_locally([job], [None])
    assert "Did you mean 'seeds'" in fault


@pytest.mark.parametrize(
    "name", ["experiment", "tables", "qualitative", "ready_made", "fast", "mlqe_pe", "qe_bert", "run"]
)
def test_shipped_notebooks_take_parameters_and_quote_no_corpus(name):
    cells = json.loads((NOTEBOOKS / f"{name}.ipynb").read_bytes())["cells"]
    assert sum(cell["metadata"].get("tags") == ["parameters"] for cell in cells) == 1
    assert not any(cell.get("outputs") for cell in cells)


def is_of(results, profile, changes=None):
    """Would this profile, with these changes, give each run the recipe that it had?"""
    design = Design.of(results.study.name, profile, changes)
    return results.records and all(record.recipe == design.recipe_of(run) for run, record in results.records.items())


def assert_digest_matches(*stored):
    metrics = pd.concat([results.metrics() for results in stored], ignore_index=True)
    pd.testing.assert_frame_equal(pd.read_csv(stored[0].folder / "metrics.csv"), metrics, atol=1e-6)


def test_the_projects_own_records_open_and_match_their_digest():
    results, qe_bert = Results.shipped("cpu"), Results.shipped("cpu", "qe-bert")
    assert is_of(results, "cpu"), "The recipe of a grid that has begun must not change."
    assert is_of(qe_bert, "cpu")
    assert_digest_matches(results, qe_bert)


def test_the_large_grids_records_open_and_match_their_digest():
    results, qe_bert = Results.shipped("large"), Results.shipped("large", "qe-bert")
    assert is_of(results, "large"), "The recipe of a grid that has begun must not change."
    assert is_of(qe_bert, "large")
    assert_digest_matches(results, qe_bert)


@pytest.mark.parametrize(
    "folder, profile, pair",
    [
        ("scaled-ro-en", "cpu", "ro-en"),
        ("scaled-en-de", "cpu", "en-de"),
        ("large-scaled-et-en", "large", "et-en"),
        ("large-scaled-en-de", "large", "en-de"),
    ],
)
def test_the_scaled_runs_differ_from_the_grid_in_beta_alone(folder, profile, pair):
    scaled = Results.shipped(folder)
    assert is_of(scaled, profile, {"beta": scaled.design.recipe.beta})
    assert {run[:3] for run in scaled.records} == {("single-pair", pair, "ls")}
    assert_digest_matches(scaled)


@pytest.mark.parametrize(
    "folder, changes",
    [("paper", {"precision": "fastest"}), ("paper-one-epoch", {"epochs": 1, "precision": "bfloat16"})],
)
def test_the_paper_profiles_records_open_and_match_their_digest(folder, changes):
    results = Results.shipped(folder)
    assert is_of(results, "paper", changes)
    assert_digest_matches(results)


def test_qe_berts_short_paper_run_opens_and_matches_its_digest():
    results = Results.shipped("qe-bert-paper", "qe-bert")
    assert is_of(results, "paper", {"max_steps": 200, "evaluate_every": 100, "precision": "fastest"})
    assert_digest_matches(results)


def test_the_examples_need_no_corpus_of_a_pair_without_runs(corpora, tmp_path):
    job = Job("qualitative", tmp_path / "out.ipynb", {"profile": "paper-one-epoch", "output": str(tmp_path)})
    assert list(run_locally([job], [None])) == [(job, None)]
    report = job.executed.read_text("utf-8")
    assert report.count(", test row ") == 2 and "ro-en, test row 903" in report and "Missing: en-mr has" in report


def test_slurm_gets_submitits_parameters_and_its_refusal_is_one_message(run, monkeypatch):
    for program, script in {"sbatch": 'cp "$1" submitted; echo "invalid partition" >&2; exit 1', "srun": ""}.items():
        write_lines(program, ["#!/bin/sh", script]).chmod(0o755)
    monkeypatch.setenv("PATH", f"{Path.cwd()}:{os.environ['PATH']}")
    options = ["slurm_partition=none", "slurm_setup=module load cuda", "mem_gb=1.5", "slurm_gres=gpu:a100:1"]
    result = run(*SMOKE, "--cluster", "slurm", *(f"--submit={option}" for option in options))
    assert result.failed and "Cannot submit to slurm: invalid partition" in result.err
    script = Path("submitted").read_text()
    assert "\nmodule load cuda\n" in script and "--mem=1536MB" in script and "--gres=gpu:a100:1" in script
    assert "gpus-per-node" not in script


def test_a_killed_command_takes_its_kernels_with_it(tmp_path):
    cell = f"import os, time; open({str(tmp_path / 'pid')!r}, 'w').write(str(os.getpid())); time.sleep(120)"
    kernel = {"kernelspec": {"name": "python3", "language": "python", "display_name": "Python"}}
    nbformat.write(
        nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell)], metadata=kernel), tmp_path / "wait.ipynb"
    )
    job = f"Job({str(tmp_path / 'wait')!r}, Path({str(tmp_path / 'out.ipynb')!r}), {{}})"
    script = f"from pathlib import Path; from qe_mtl_nb.replication.jobs import *; list(run_locally([{job}], [None]))"
    with subprocess.Popen([sys.executable, "-c", script]) as command:
        while command.poll() is None and not ((tmp_path / "pid").exists() and (tmp_path / "pid").read_text()):
            time.sleep(0.1)
        kernel = psutil.Process(int((tmp_path / "pid").read_text()))
        command.kill()
    with suppress(psutil.NoSuchProcess):
        for _ in range(300):
            if kernel.status() == psutil.STATUS_ZOMBIE:
                return
            time.sleep(0.1)
        kernel.kill()
        pytest.fail("The kernel went on.")
