PYTHON ?= python3
UV := $(shell command -v uv || echo .tools/bin/uv)
BIN := .venv/bin
PYTHON_VERSION := $(shell cat .python-version)

.PHONY: setup run test lint wheel lock benchmarks docs

setup: .venv/installed

# Options go in ARGS: make run ARGS="--env breakout --seed 1"
run: setup
	@$(BIN)/dqn run --demo $(ARGS)

# Hundreds of processes start, and where Python may not write bytecode, each would compile it anew.
test: lint .tools/serving/installed
	@$(BIN)/python -m compileall -q dqn dqn_core pipeline serving trainer
	$(BIN)/pytest -n 2 --dist loadfile $(ARGS)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmarks: setup
	@$(UV) pip install --quiet --python .venv --constraint requirements.lock --group benchmarks
	@$(BIN)/python -m benchmarks $(ARGS)

docs: setup
	$(BIN)/python docs/settings_page.py

wheel: | $(UV)
	$(UV) build --wheel --python $(PYTHON_VERSION)

lock: | $(UV)
	$(UV) pip compile --quiet --universal --python-version $(PYTHON_VERSION) --extra dev \
		--group agents --no-header --no-annotate pyproject.toml --output-file requirements.lock $(ARGS)

# uv finds that Python, or fetches it.
.venv/installed: requirements.lock pyproject.toml | $(UV)
	@echo "Installing into .venv ..."
	@$(UV) venv --quiet --allow-existing --python $(PYTHON_VERSION) .venv
	@$(UV) pip install --quiet --compile-bytecode --python .venv --requirement requirements.lock --editable .
	@touch $@

# The tests load exports in the C++ library of the Serving image's version. Its wheel is for an
# older Python, and none of its Python is used.
.tools/serving/installed: requirements.lock | setup
	@$(UV) pip install --quiet --no-deps --python .venv --python-version 3.13 --target $(@D) \
		$$(sed -n 's/^tensorflow-serving-api/tensorflow/p' requirements.lock)
	@touch $@

# Debian's Python comes with either pip or venv, so both are tried.
.tools/bin/uv:
	@$(PYTHON) -m pip install --quiet --target .tools uv 2>/dev/null \
		|| ($(PYTHON) -m venv .tools && .tools/bin/python -m pip install --quiet uv)
