PYTHON ?= python$(shell cat .python-version)
# TransQuest needs a transformers so old that its tokenizers have no build for a later Python.
PEER_PYTHON ?= python3.12
PAIR ?= sample
BIN := .venv/bin
export PATH := $(CURDIR)/$(BIN):$(PATH)
# Notebooks run in their own folders, so a relative mirror must be resolved here.
ifneq ($(wildcard $(QE_MTL_MIRROR)),)
export QE_MTL_MIRROR := $(abspath $(QE_MTL_MIRROR))
endif

DEMO := runs/demo-$(subst /,-,$(PAIR))

.PHONY: demo test lint lab export outputs bench bench-shipped bench-gpu ready-made fast docs test-package

demo: .venv/installed
	mkdir -p runs
	$(BIN)/qe-mtl score data/sample/sample.tsv --output runs/review.html
	@echo "The default model has scored the sample: open runs/review.html. Now a small model trains."
	$(BIN)/qe-mtl train --pair $(PAIR) --method nash --profile cpu --output $(DEMO) $(if $(filter sample,$(PAIR)),--epochs 6)
	$(BIN)/qe-mtl evaluate --pair $(PAIR) --model $(DEMO) --examples 8

# pytest runs the notebooks too.
test: lint
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist worksteal

lint: .venv/installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

lab: .venv/installed
	$(BIN)/jupyter lab nbs/lessons

export: .venv/installed
	$(BIN)/ruff format
	$(BIN)/nbdev-clean
	$(BIN)/nbdev-clean --fname benchmarks
	$(BIN)/nbdev-export
	$(BIN)/jupyter nbconvert --to markdown --stdout nbs/index.ipynb | sed 's#](#](nbs/#g' > README.md

# Rerun every notebook, and keep its outputs. Warnings are left out, as they name local paths.
outputs: export
	PYTHONWARNINGS=ignore TQDM_DISABLE=1 $(BIN)/nbdev-test --save --flags download --n-workers 1
	$(BIN)/nbdev-clean

docs: .venv/installed
	@command -v quarto > /dev/null || { echo "Install Quarto first: https://quarto.org"; exit 1; }
	$(BIN)/nbdev-docs

# Installs a wheel, or else PACKAGE=git+file://..., in a new environment, and uses it there.
test-package: .venv/installed
	PYTHON=$(PYTHON) tests/package.sh $(PACKAGE)

bench: .venv/installed .venv-peer/installed
	mkdir -p runs/bench
	$(BIN)/papermill benchmarks/benchmark.ipynb runs/bench/benchmark.ipynb --log-output $(BENCH_OPTIONS)

bench-shipped bench-gpu: bench-%: .venv/installed .venv-peer/installed
	mkdir -p runs/bench
	$(BIN)/papermill benchmarks/$*.ipynb runs/bench/$*.ipynb --log-output $(BENCH_OPTIONS)

# The shipped models: train one, measure it, and put it in the package.
ready-made: SHIPPED := default
fast: SHIPPED := fast
ready-made fast: .venv/installed
	mkdir -p runs/$@
	$(BIN)/papermill nbs/replicate/$(subst -,_,$@).ipynb runs/$@/report.ipynb --log-output
	install -m 644 runs/$@/for-the-package/* data/models/$(SHIPPED)/
	cp runs/$@/figures.json data/results/model-$(SHIPPED).json

.venv/installed: .python-version constraints.txt settings.ini setup.py pyproject.toml
	$(PYTHON) -m venv --clear .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[notebooks,dev]'
	touch $@

# TransQuest needs an old transformers, and so an environment of its own.
.venv-peer/installed: benchmarks/peer-requirements.txt
	$(PEER_PYTHON) -m venv .venv-peer
	.venv-peer/bin/pip install --quiet --requirement $<
	.venv-peer/bin/pip install --quiet --no-deps transquest==1.1.1
	touch $@
