VERSION := $(strip $(shell cat .python-version))
ifeq ($(OS),Windows_NT)
PYTHON ?= python
BIN := .venv/Scripts
else
PYTHON ?= $(shell python$(VERSION) -c '' 2>/dev/null && echo python$(VERSION) || echo python3)
BIN := .venv/bin
endif
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt
IS_SUPPORTED := -c 'import sys; sys.exit(sys.version_info < tuple(map(int, "$(VERSION)".split("."))))'

.PHONY: demo test bench trials soak fuzz release

demo: .venv/bots,engine.installed
	$(BIN)/shadowpost demo

test: .venv/dev.installed .venv/tokenizers-1/installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile
	PYTHONPATH=.venv/tokenizers-1 $(BIN)/pytest tests/unit/engine/test_tokenizer.py

bench: .venv/bench.installed
	$(BIN)/python -m lab.bench $(ARGS)

trials: .venv/dev.installed
	$(BIN)/python -m lab.trials $(ARGS)

soak: .venv/bots,engine.installed
	$(BIN)/python -m lab.soak $(ARGS)

fuzz: .venv/fuzz.installed
	$(BIN)/python -m lab.fuzz $(ARGS)

release:
	$(PYTHON) -m lab.release $(ARGS)

# The stem names extras in pyproject.toml. A .venv whose interpreter is missing or too old is replaced.
.venv/%.installed: pyproject.toml constraints.txt .python-version
	@$(BIN)/python $(IS_SUPPORTED) 2>/dev/null || { \
		$(PYTHON) $(IS_SUPPORTED) || { echo "Python $(VERSION) or later is required. Set PYTHON to its path." >&2; exit 1; }; \
		$(PYTHON) -m venv --clear .venv; }
	$(INSTALL) --editable '.[$*]'
	touch $@

# transformers holds the dev extra at tokenizers 0.23, while users get 1.0. This copy is for testing that one too.
.venv/tokenizers-1/installed: .venv/dev.installed
	$(INSTALL) --no-deps --upgrade --target $(@D) 'tokenizers>=1'
	touch $@
