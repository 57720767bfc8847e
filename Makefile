PYTHON ?= python3
UV := $(shell command -v uv || echo .tools/bin/uv)
BIN := .venv/bin

.PHONY: setup run test lint wheel lock benchmarks docs

setup: .venv/installed

# Options go in ARGS: make run ARGS="--env breakout --seed 1"
run: setup
	@$(BIN)/dqn run --demo $(ARGS)

test: lint
	$(BIN)/pytest -n 2 --dist loadfile $(ARGS)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmarks: setup
	@$(BIN)/python -m benchmarks $(ARGS)

docs: setup
	$(BIN)/python docs/settings_page.py

wheel: | $(UV)
	$(UV) build --wheel --python 3.11

lock: | $(UV)
	$(UV) pip compile --quiet --universal --python-version 3.11 --extra dev --no-header \
		--no-annotate pyproject.toml --output-file requirements.lock

# uv finds Python 3.11, or fetches it.
.venv/installed: requirements.lock pyproject.toml | $(UV)
	@echo "Installing into .venv ..."
	@$(UV) venv --quiet --allow-existing --python 3.11 .venv
	@$(UV) pip install --quiet --compile-bytecode --python .venv --requirement requirements.lock --editable .
	@touch $@

# Debian's Python comes with either pip or venv, so both are tried.
.tools/bin/uv:
	@$(PYTHON) -m pip install --quiet --target .tools uv 2>/dev/null \
		|| ($(PYTHON) -m venv .tools && .tools/bin/python -m pip install --quiet uv)
