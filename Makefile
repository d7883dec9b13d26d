VERSION := $(strip $(shell cat .python-version))
PYTHON = python$(VERSION)
BIN = .venv/bin
# These files carry the version in their names, so a .venv of another version lacks them and is rebuilt.
INTERPRETER = $(BIN)/python$(VERSION)
INSTALLED = .venv/.installed-$(VERSION)

.PHONY: demo test lint

demo: $(INSTALLED)
	$(BIN)/curate demo

# The tests start many processes, which should not each compile the source again.
test: $(INSTALLED)-dev
	$(BIN)/python -m compileall -q curate adapters
	PATH="$(CURDIR)/$(BIN):$$PATH" pytest -q -n auto --dist worksteal

lint: $(INSTALLED)-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

$(INTERPRETER):
	@$(PYTHON) --version 2>/dev/null | grep -qF 'Python $(VERSION).' || { \
		echo "curate needs Python $(VERSION), but '$(PYTHON)' is missing or is another version." >&2; \
		echo "README.md says how to get it. If you have it elsewhere, add PYTHON=/path/to/it." >&2; \
		exit 1; }
	$(PYTHON) -m venv --clear .venv

$(INSTALLED): pyproject.toml | $(INTERPRETER)
	$(BIN)/pip install --quiet --editable .
	touch $@

$(INSTALLED)-dev: pyproject.toml | $(INTERPRETER)
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@ $(INSTALLED)
