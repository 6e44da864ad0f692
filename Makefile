PYTHON ?= python3
VENV ?= .venv
export PYTHON VENV
export PATH := $(PATH):$(CURDIR)/.tools/bin
# The tests start hundreds of processes, and each would compile all that it imports.
unexport PYTHONDONTWRITEBYTECODE
BIN = $(VENV)/bin

.PHONY: demo test lint docs bench chaos matrix dev stubs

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
	$(BIN)/pytest -q -n 4 --dist worksteal $(ARGS)

# A warning, such as a link to a missing page or heading, fails the build.
docs: dev
	$(BIN)/sphinx-build -q -E -W -c docs/site -d build/doctrees . build/docs
	cp build/docs/README.html build/docs/index.html
	@echo "Open build/docs/index.html"

stubs: dev
	$(BIN)/python scripts/stubs.py

bench: dev
	$(BIN)/python -m bench $(ARGS)

chaos: dev
	$(BIN)/python -m tests.chaos $(ARGS)

matrix:
	scripts/matrix.sh $(ARGS)
