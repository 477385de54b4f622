PYTHON ?= $(shell command -v python3.11 || command -v python3)
CORES ?= 2
TESTS ?= not (download or engines or gpu or slurm or slow)
BIN := .venv/bin
READY := .venv/.installed

.PHONY: setup reproduce test lint

setup: $(READY)

reproduce: $(READY)
	$(BIN)/snakemake --cores $(CORES) --rerun-incomplete --quiet rules host reason

test: $(READY)
	$(BIN)/pytest -q -n $(CORES) --dist loadgroup -m "$(TESTS)"

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/snakefmt --check Snakefile workflow/rules
	PATH="$(CURDIR)/$(BIN):$$PATH" snakemake --lint

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[dev]" --constraint constraints.txt
	touch $@
