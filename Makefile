PYTHON ?= python3
BIN := .venv/bin
READY := .venv/ready

.PHONY: demo test lint benchmark sweep

demo: $(READY)  ## Print the examples' fits and save their plots in plots/
	set -e; for example in examples/*.py; do $(BIN)/python $$example; done

test: $(READY)
	$(BIN)/pytest -q -n auto --maxprocesses 8 --dist worksteal

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

benchmark: $(READY)
	$(BIN)/pip install --quiet --editable '.[benchmark]'
	$(BIN)/python benchmarks/speed.py
	$(BIN)/python benchmarks/growth.py
	$(BIN)/python benchmarks/observed_data.py
	$(BIN)/python benchmarks/uncertainty.py

sweep: $(READY)
	$(BIN)/python benchmarks/sweep.py
	$(BIN)/python benchmarks/partial_sweep.py
	$(BIN)/python benchmarks/calibration.py

$(READY): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@
