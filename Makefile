PYTHON ?= python3
BIN := .venv/bin
QUICK := $(addprefix tests/,annotations layers losses metrics test_docs.py parts/test_predictor.py parts/test_outlines.py \
	outputs/test_outputs.py landmarks/test_point_files.py video/test_decoding.py)

.PHONY: test quick lint demo

test: lint
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist loadfile

quick: .venv/.dev
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist loadfile $(QUICK)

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
