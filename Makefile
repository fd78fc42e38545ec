PYTHON ?= python3
PAIR ?= sample
BIN := .venv/bin
export PATH := $(CURDIR)/$(BIN):$(PATH)
# Notebooks run in their own folders, so a relative mirror must be resolved here.
ifneq ($(wildcard $(QE_MTL_MIRROR)),)
export QE_MTL_MIRROR := $(abspath $(QE_MTL_MIRROR))
endif

DEMO := runs/demo-$(subst /,-,$(PAIR))

.PHONY: demo test lint lab export outputs bench ready-made docs test-package

demo: .venv/installed
	$(BIN)/qe-mtl train --pair $(PAIR) --method nash --profile cpu --output $(DEMO) $(if $(filter sample,$(PAIR)),--epochs 6)
	$(BIN)/qe-mtl evaluate --pair $(PAIR) --model $(DEMO) --examples 8
	$(BIN)/qe-mtl score data/sample/sample.tsv --output runs/review.html
	@echo "The ready-made model has scored the sample: open runs/review.html."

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

# Rerun every notebook, and keep its outputs.
outputs: export
	$(BIN)/nbdev-test --save --flags download --n-workers 1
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

ready-made: .venv/installed
	mkdir -p runs/ready-made
	$(BIN)/papermill nbs/replicate/ready_made.ipynb runs/ready-made/report.ipynb --log-output
	install -m 644 runs/ready-made/model/* data/ready_made/
	cp runs/ready-made/ready_made.json data/results/

.venv/installed: constraints.txt settings.ini setup.py pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[notebooks,dev]'
	touch $@

# TransQuest needs an old transformers, and so an environment of its own.
.venv-peer/installed: benchmarks/peer-requirements.txt
	$(PYTHON) -m venv .venv-peer
	.venv-peer/bin/pip install --quiet --requirement $<
	.venv-peer/bin/pip install --quiet --no-deps transquest==1.1.1
	touch $@
