PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
# Stamps, so that each install runs only when the dependencies have changed.
BASE := $(VENV)/.installed
TEST := $(VENV)/.installed-test
DEV := $(VENV)/.installed-dev
INSTALL_WHEELS := $(BIN)/python -m pip install --quiet --only-binary :all: -c constraints.txt

BENCHMARKS ?= real_size labels gateway worker recording guards model_calls diff_accuracy diff_speed answers \
	gate_recorded gate_simulated gate_live canary explain

# The tests start hundreds of processes, and each would otherwise compile the source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install demo test test-slow lint docs dashboards bench chaos

install: $(BASE)

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Shadowlane needs Python 3.11 or later: try make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)

$(BASE): pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL_WHEELS) -e .
	@touch $@

$(TEST): pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL_WHEELS) -e '.[test]'
	@touch $@ $(BASE)

# This one compiles mysqlclient, with what .ci/install-tools installs.
$(DEV): pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL_WHEELS) uv
	$(BIN)/python -m uv pip install --quiet --compile-bytecode -c constraints.txt -e '.[dev]'
	@touch $@ $(TEST) $(BASE)

demo: $(BASE)
	$(BIN)/shadowlane demo $(ARGS)

test: $(TEST)
	$(BIN)/pytest -n 3 --dist loadfile -m 'not slow' $(ARGS)

test-slow: $(DEV)
	$(BIN)/pytest -n 2 --dist loadfile -m slow $(ARGS)

lint: $(DEV)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(BASE)
	$(BIN)/python -m docs.generate

dashboards: $(DEV)
	$(BIN)/python -m dashboards.generate

bench: $(DEV)
	@missed=; for name in $(BENCHMARKS); do \
		echo; echo "== $$name"; $(BIN)/python -m benchmarks.$$name || missed="$$missed $$name"; \
	done; [ -z "$$missed" ] || { echo "failed, or missed a target:$$missed"; exit 1; }

chaos: $(DEV)
	CHAOS_SCALE=3 $(BIN)/pytest tests/end_to_end/chaos --timeout 900 $(ARGS)
