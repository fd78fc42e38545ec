"""Every notebook runs from top to bottom, each in a process of its own."""

import multiprocessing

import pytest
from helpers import ROOT
from nbdev.test import test_nb as run_notebook

NOTEBOOKS = [
    path
    for folder in ("lessons", "manual", "toolkit")
    for path in sorted((ROOT / "nbs" / folder).rglob("*.ipynb"))
    if ".ipynb_checkpoints" not in path.parts
]
# Each process starts as a copy of one that has the slow imports behind it.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(["nbdev.test", "peft", "seaborn", "qe_mtl_nb.replication.runner", __name__])


def exit_with_result(notebook, skipped_flags):
    passed, *_ = run_notebook(notebook, skip_flags=skipped_flags)
    raise SystemExit(not passed)


@pytest.mark.parametrize("notebook", NOTEBOOKS, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_notebook(notebook, request):
    unavailable = None
    if "#| download" in notebook.read_text("utf-8"):
        try:
            request.getfixturevalue("corpora")
            request.getfixturevalue("hub")
        except pytest.skip.Exception as skip:
            unavailable = skip
    process = PROCESSES.Process(target=exit_with_result, args=(notebook, ["download"] if unavailable else []))
    process.start()
    process.join()
    assert process.exitcode == 0
    if unavailable:
        pytest.skip(f"Ran without the cells that download: {unavailable}")
