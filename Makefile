PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo quick test lint studio

demo: .venv/core.installed
	$(BIN)/turngraph demo

quick: .venv/dev.installed
	$(BIN)/pytest -q -n 2 --dist loadgroup -m "not slow"

test: .venv/dev.installed
	$(BIN)/pytest -q -n 2 --dist loadgroup

lint: .venv/dev.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict turngraph
	$(BIN)/lint-imports

studio: .venv/studio.installed
	LANGGRAPH_CLI_NO_ANALYTICS=1 $(BIN)/langgraph dev --no-reload $(ARGS)

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("turngraph needs Python 3.11 or later; try make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/%.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e '.$(if $(filter core,$*),,[$*])'
	@touch $@
