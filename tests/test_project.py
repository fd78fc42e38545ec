import ast
import json
import os
import re
import shutil
import subprocess
import sys
from graphlib import TopologicalSorter
from importlib.util import resolve_name as resolve_import
from pathlib import Path
from pkgutil import resolve_name

import pytest
from helpers import ROOT

BIN = Path(sys.executable).parent
NOTEBOOKS = sorted(path for path in (ROOT / "nbs").rglob("*.ipynb") if ".ipynb_checkpoints" not in path.parts)
LAYERS = ["core", "formats", "data", "evaluation", "modeling", "scoring", "reporting", "training", "replication", "cli"]


def modules(root):
    return {path.relative_to(root): path.read_text("utf-8") for path in (root / "qe_mtl_nb").rglob("*.py")}


MODULES = {
    ".".join(path.with_suffix("").parts): text for path, text in modules(ROOT).items() if not path.name.startswith("_")
}


def test_the_library_is_what_the_notebooks_export(tmp_path):
    shutil.copytree(ROOT / "nbs", tmp_path / "nbs")
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    subprocess.run([BIN / "nbdev-export"], cwd=tmp_path, check=True)
    assert modules(tmp_path) == modules(ROOT), "Run `make export`, and remove any module that no notebook exports."


def test_the_readme_is_the_index_notebook():
    cells = json.loads((ROOT / "nbs/index.ipynb").read_text("utf-8"))["cells"]
    text = "\n\n".join("".join(cell["source"]) for cell in cells).replace("](", "](nbs/")
    assert (ROOT / "README.md").read_text("utf-8").strip() == text, "Run `make export`."


def imports_of(module, text):
    """The library's modules that are imported anywhere in `text`, however the import is spelt."""
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            package = resolve_import("." * node.level + (node.module or ""), module.rpartition(".")[0])
            names = [package, *(f"{package}.{alias.name}" for alias in node.names)]
        else:
            continue
        yield from (name for name in names if name in MODULES)


@pytest.mark.parametrize(
    "line",
    [
        "from ..training.nash import nash_weights",
        "from ..training import nash",
        "import qe_mtl_nb.training.nash",
        "def late():\n    from qe_mtl_nb.training.nash import nash_weights",
    ],
)
def test_an_import_is_seen_however_it_is_spelt(line):
    assert list(imports_of("qe_mtl_nb.data.words", line)) == ["qe_mtl_nb.training.nash"]


def test_each_package_imports_only_those_above_it_and_no_modules_form_a_cycle():
    graph = {module: set(imports_of(module, text)) for module, text in MODULES.items()}
    for module, imported in graph.items():
        for other in imported:
            assert LAYERS.index(other.split(".")[1]) <= LAYERS.index(module.split(".")[1]), f"{module} imports {other}"
    assert len(list(TopologicalSorter(graph).static_order())) == len(MODULES) > 60


def test_each_toolkit_notebook_lies_where_its_module_does():
    for notebook in (ROOT / "nbs/toolkit").rglob("*.ipynb"):
        place = ".".join(notebook.relative_to(ROOT / "nbs/toolkit").with_suffix("").parts)
        if ".ipynb_checkpoints" not in place:
            assert f'default_exp {"__init__" if place == "api" else place}"' in notebook.read_text("utf-8")


def test_only_one_module_uses_torchs_internals():
    private = re.compile(r"torch\.ops\b|\btorch(\.\w+)*\._\w|found_inf")
    assert [name for name, text in MODULES.items() if private.search(text)] == ["qe_mtl_nb.modeling.torch_internals"]


@pytest.mark.parametrize(
    ("code", "unwanted"),
    [
        ("import qe_mtl_nb.cli", "torch datasets pandas"),
        ("import qe_mtl_nb as qe; qe.tag, qe.word_metrics, qe.williams_test, qe.load_corpus", "torch"),
    ],
)
def test_heavy_libraries_load_only_when_needed(code, unwanted):
    script = f"{code}; import sys; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], check=True, capture_output=True, text=True).stdout
    assert not set(loaded.split()) & set(unwanted.split())


def test_loading_a_model_needs_no_datasets_and_no_import_changes_the_environment():
    script = f"""
import os, sys
import accelerate, peft, torch, transformers
before = dict(os.environ)
import qe_mtl_nb.scoring.estimator
assert dict(os.environ) == before
qe_mtl_nb.load({str(ROOT / "tests/fixtures/release-0.1.0/model")!r}).predict(["Da."], ["Yes."])
assert "datasets" not in sys.modules
"""
    unset = ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY")
    environment = {name: value for name, value in os.environ.items() if name not in unset}
    subprocess.run([sys.executable, "-c", script], check=True, env=environment)


def test_no_module_does_work_as_it_is_imported():
    for module, text in MODULES.items():
        calls = [
            node for node in ast.parse(text).body if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call)
        ]
        assert not calls, module


def test_links_between_notebooks_lead_somewhere():
    pages = {ROOT / "README.md": (ROOT / "README.md").read_text("utf-8")}
    for notebook in NOTEBOOKS:
        cells = json.loads(notebook.read_text("utf-8"))["cells"]
        pages[notebook] = "".join(line for cell in cells if cell["cell_type"] == "markdown" for line in cell["source"])
    for page, text in pages.items():
        for target in re.findall(r"\]\(([\w./-]+)\)", text):
            assert (page.parent / target).exists(), f"{page.name}: {target}"


def test_the_map_of_the_papers_names_functions_that_exist():
    names = re.findall(r"`(\w+\.\w+\.\w+)`", (ROOT / "nbs/manual/papers.ipynb").read_text("utf-8"))
    assert names and all(callable(resolve_name(f"qe_mtl_nb.{name}")) for name in names)
