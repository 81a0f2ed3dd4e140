PYTHON ?= python3
BIN := .venv/bin

.PHONY: test lint demo

test: lint
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist loadfile

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

demo: .venv/.base
	$(BIN)/xtra parts docs/photos -o demo --names

.venv/.base: setup.cfg
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -e .
	touch $@

.venv/.dev: .venv/.base
	$(BIN)/pip install -e ".[dev]"
	touch $@
