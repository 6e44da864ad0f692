PYTHON ?= python3
VENV ?= .venv
export PYTHON VENV
export PATH := $(PATH):$(CURDIR)/.tools/bin
BIN = $(VENV)/bin

.PHONY: demo test lint bench chaos matrix dev stubs

demo:
	@scripts/setup.sh run
	$(BIN)/python examples/agent_session.py

dev:
	@scripts/setup.sh dev

lint: dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	if command -v luacheck >/dev/null; then luacheck -q queuety_async/store/lua; fi

test: lint
	$(BIN)/pytest -q -n 3 $(ARGS)

stubs: dev
	$(BIN)/python scripts/stubs.py

bench: dev
	$(BIN)/python -m bench $(ARGS)

chaos: dev
	$(BIN)/python -m tests.chaos $(ARGS)

matrix:
	scripts/matrix.sh $(ARGS)
