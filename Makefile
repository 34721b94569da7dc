BIN := .venv/bin
NEEDED := $(shell cat .python-version)
PYTHON ?= $(if $(shell command -v python$(NEEDED)),python$(NEEDED),python3)

# Once there is an environment, its Python is the one that counts.
ifneq ($(wildcard $(BIN)/python),)
override PYTHON := $(BIN)/python
REMEDY := delete the folder .venv, and make will set up another
else
REMEDY := get it with "uv python install $(NEEDED)", or name it with PYTHON=
endif
ifneq ($(shell $(PYTHON) -c 'import sys; print(sys.version_info >= tuple(map(int, "$(NEEDED)".split("."))))' 2>/dev/null || true),True)
$(error undermap needs Python $(NEEDED) or later, which $(PYTHON) is not: $(REMEDY))
endif

.PHONY: demo test lint bench

demo: .venv/.installed
	$(BIN)/undermap demo --out undermap-demo --overwrite

test: .venv/.installed-dev
	$(BIN)/python -m compileall -q src
	$(BIN)/pytest -q -n 2

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: .venv/.installed-dev
	$(BIN)/python -m compileall -q src
	$(BIN)/uv pip install -q --python $(BIN)/python -r benchmarks/requirements.txt
	$(BIN)/python -m benchmarks $(ONLY)

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -q uv

.venv/.installed: pyproject.toml | $(BIN)/uv
	$(BIN)/uv pip install -q --compile-bytecode --python $(BIN)/python -e .
	touch $@

.venv/.installed-dev: pyproject.toml | $(BIN)/uv
	$(BIN)/uv pip install -q --compile-bytecode --python $(BIN)/python -e ".[dev]"
	touch $@ .venv/.installed
