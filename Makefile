PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
BUILD_INPUTS := pyproject.toml setup.py $(wildcard kernels/csrc/*)

.PHONY: demo test lint dev gpu-check neon-check clean

# Classify the sample digits. This needs no torch.
demo: $(VENV)/.base
	$(BIN)/fixcore predict examples/digits

test: dev
	$(BIN)/python -m pytest

lint: dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Test and time the GPU paths with the packages that $(PYTHON) already has. It installs nothing.
GPU_JSON ?= runs/gpu-check.json
gpu-check:
	$(PYTHON) setup.py --quiet build_ext --inplace
	$(PYTHON) -m benchmarks.gpu_check --out $(GPU_JSON)

# Cross-compile the engine for 64-bit Arm and run it under emulation. Needs g++-aarch64-linux-gnu and qemu-user.
neon-check: dev
	FIXCORE_TEST_NEON=1 $(BIN)/python -m pytest tests/test_neon.py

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
