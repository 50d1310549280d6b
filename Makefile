PYTHON ?= python3
BIN := .venv/bin

.PHONY: install java demo test test-slow lint

install: java $(BIN)/ctq

java:
	@"$${JAVA_HOME:+$$JAVA_HOME/bin/}java" -version 2>&1 | grep -Eq 'version "(1[7-9]|[2-9][0-9])' || \
		{ echo "Spark needs Java 17 or newer. Install it, and put it on PATH or point JAVA_HOME at it." >&2; exit 2; }

# The command is installed last, so an interrupted install is taken up again.
$(BIN)/ctq: requirements.txt setup.cfg
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null || \
		{ echo "ctq-spark needs Python 3.11 or newer. Name one: make install PYTHON=python3.12" >&2; exit 2; }
	@$(BIN)/python -m pip --version >/dev/null 2>&1 || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet -r requirements.txt
	$(BIN)/python -m pip install --quiet --no-deps -e .
	@touch $@

demo: install
	$(BIN)/ctq demo

test: install
	$(BIN)/pytest

test-slow: install
	$(BIN)/pytest -m slow

lint: $(BIN)/ctq
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
