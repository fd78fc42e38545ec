import ast
import json
import re
import shutil
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path
from pkgutil import resolve_name

import pytest
from helpers import ROOT

BIN = Path(sys.executable).parent
NOTEBOOKS = sorted(path for path in (ROOT / "nbs").rglob("*.ipynb") if ".ipynb_checkpoints" not in path.parts)
LAYERS = ["errors", "data", "evaluation", "modeling", "scoring", "training", "replication", "cli"]


def modules(root):
    return {path.relative_to(root): path.read_text("utf-8") for path in (root / "qe_mtl_nb").rglob("*.py")}


def test_the_library_is_what_the_notebooks_export(tmp_path):
    shutil.copytree(ROOT / "nbs", tmp_path / "nbs")
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    subprocess.run([BIN / "nbdev-export"], cwd=tmp_path, check=True)
    assert modules(tmp_path) == modules(ROOT), "Run `make export`, and remove any module that no notebook exports."


def test_the_readme_is_the_index_notebook():
    cells = json.loads((ROOT / "nbs/index.ipynb").read_text("utf-8"))["cells"]
    text = "\n\n".join("".join(cell["source"]) for cell in cells).replace("](", "](nbs/")
    assert (ROOT / "README.md").read_text("utf-8").strip() == text, "Run `make export`."


def test_each_package_imports_only_those_above_it_and_no_modules_form_a_cycle():
    graph = TopologicalSorter()
    for path, text in modules(ROOT).items():
        package = path.with_suffix("").parts[1:]
        for node in ast.walk(ast.parse(text)):
            if package[0] in LAYERS and isinstance(node, ast.ImportFrom) and node.level:
                imported = [*package[: -node.level], *(node.module or "errors").split(".")]
                assert LAYERS.index(imported[0]) <= LAYERS.index(package[0]), path
                graph.add(package, tuple(imported))
    assert ("training", "nash") in list(graph.static_order())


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


def download_cells(notebook):
    cells = json.loads(notebook.read_text("utf-8"))["cells"]
    return [cell for cell in cells if "".join(cell["source"]).startswith("#| download")]


@pytest.mark.parametrize("notebook", list(filter(download_cells, NOTEBOOKS)), ids=lambda path: path.stem)
def test_lessons_on_real_data(notebook, corpora, hub):
    subprocess.run([BIN / "nbdev-test", notebook, "--flags", "download"], cwd=ROOT, check=True)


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
