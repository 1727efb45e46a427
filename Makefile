# Every target first sets up .venv with what it needs.

PYTHON ?= python3
BIN := .venv/bin
# The tests start hundreds of processes, each of which would start a thread for every core.
export ORT_DISABLE_TELEMETRY := 1
PARALLEL_PYTEST := OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest --quiet --numprocesses auto --maxprocesses 8

.PHONY: setup demo test lint docs oclgrind test-wheel test-huge test-torch bench bench-gpu bench-files
.PHONY: test-kernels test-lowest test-families test-mutants test-quantised bench-cliffs test-translations
.PHONY: test-slow test-emulated test-runtimes conformance

setup: .venv/.runtime

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.runtime: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	@touch $@

.venv/.dev .venv/.peers .venv/.litert .venv/.tensorflow .venv/.runtimes: .venv/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	@touch $@

demo: .venv/.runtime
	$(BIN)/poolcli forward fixtures/example.npy -k 3 -s 2 -p 1
	$(BIN)/poolcli golden

test: .venv/.dev
	$(BIN)/python -m compileall -q poolcli
	$(PARALLEL_PYTEST)

test-slow: .venv/.dev
	$(PARALLEL_PYTEST) -m slow

test-emulated: .venv/.dev
	$(PARALLEL_PYTEST) -m emulated

test-kernels: .venv/.dev
	POOLCLI_TEST_ROUNDS=$${POOLCLI_TEST_ROUNDS:-3} $(PARALLEL_PYTEST) -m 'slow or not slow' \
		tests/opencl/test_kernels.py tests/opencl/test_arithmetic.py

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: .venv/.runtime
	$(BIN)/python -m tests.support.tables

# Oclgrind reports on standard error and leaves the exit code alone, so any report fails the target.
oclgrind: .venv/.dev
	$(BIN)/python -m tests.under_oclgrind

test-wheel: .venv/.dev
	$(BIN)/python -m tests.from_wheel

test-huge: .venv/.dev
	$(BIN)/python -m pytest --quiet -m huge

test-lowest: .venv/.dev
	$(BIN)/python -m tests.from_wheel --lowest

test-families: .venv/.dev
	$(PARALLEL_PYTEST) -m families

test-mutants: .venv/.dev
	$(BIN)/python -m tests.mutants.hunt $(ARGS)

test-torch: .venv/.dev .venv/.peers
	$(BIN)/python -m pytest --quiet -m torch

test-quantised: .venv/.dev .venv/.peers .venv/.litert
	$(BIN)/python -m pytest --quiet -m quantised

test-translations: .venv/.dev .venv/.peers .venv/.tensorflow
	$(BIN)/python -m pytest --quiet -rP -m translations $(ARGS)

test-runtimes: .venv/.dev .venv/.runtimes
	$(BIN)/python -m pytest --quiet -m runtimes

conformance: .venv/.dev .venv/.runtimes
	$(BIN)/python -m tests.conformance

bench: .venv/.peers .venv/.litert
	$(BIN)/python -m tests.bench.race $(ARGS)
	$(if $(ARGS),,$(BIN)/python -m tests.bench.quantised)

bench-cliffs: .venv/.peers
	$(BIN)/python -m tests.bench.cliffs $(ARGS)

bench-files: .venv/.peers
	$(BIN)/python -m tests.bench.files

# Needs a CUDA build of PyTorch in .venv for the comparison.
bench-gpu: .venv/.runtime
	$(BIN)/python -m tests.bench.gpu $(ARGS)
