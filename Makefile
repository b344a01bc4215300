PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
BUILD_INPUTS := pyproject.toml setup.py $(wildcard kernels/csrc/*)

.PHONY: demo test lint dev clean

# Classify the sample digits. This needs no torch.
demo: $(VENV)/.base
	$(BIN)/fixcore predict examples/digits

test: dev
	$(BIN)/python -m pytest

lint: dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Install everything that training, export and the tests need.
dev: $(VENV)/.dev

clean:
	rm -rf $(VENV) build dist *.egg-info kernels/*.so

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.base: $(BUILD_INPUTS) | $(BIN)/pip
	@echo "Installing fixcore into $(VENV) and compiling its engine: about a minute."
	$(BIN)/pip install --quiet --editable .
	@touch $@

$(VENV)/.dev: $(BUILD_INPUTS) constraints.txt | $(BIN)/pip
	$(BIN)/pip install --constraint constraints.txt --editable ".[dev]"
	@touch $@ $(VENV)/.base
