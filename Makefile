# Each target sets up what it needs in .venv.
BIN := .venv/bin
# The version in .python-version has every optional library. Without it, the default Python serves.
PYTHON ?= $(shell python$$(cat .python-version) -c 'import sys; print(sys.executable)' 2>/dev/null || command -v python3.15 || echo python3)

.PHONY: demo test lint

demo: .venv/has-package
	$(BIN)/python docs/examples/half_cheetah.py

test: .venv/has-dev
	$(BIN)/python -m pytest -n 2

lint: .venv/has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/pyvenv.cfg:
	$(PYTHON) -m venv .venv

.venv/has-package: .venv/pyvenv.cfg pyproject.toml
	$(BIN)/pip install -e .
	touch $@

.venv/has-dev: .venv/pyvenv.cfg pyproject.toml
	$(BIN)/pip install -e ".[dev]"
	touch $@
