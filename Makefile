PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
BUILD_INPUTS := pyproject.toml setup.py $(wildcard kernels/include/* kernels/csrc/*/* kernels/csrc/sources/jpeg/*)

.PHONY: demo test lint travel lowest sanitize fuzz c-library dev gpu-check neon-check clean

# Classify the sample photos and watch the sample clip, and draw what was found. This needs no torch.
demo: $(VENV)/.base
	rm -rf build/demo
	$(BIN)/fixcore predict --model coffee-leaves examples/leaves --plot build/demo
	$(BIN)/fixcore predict --model drones examples/drones/clip.mp4 --save-video build/demo/drone.mp4 > build/demo/drone.txt
	@awk 'NR % 60 == 1' build/demo/drone.txt
	@echo "What it found is drawn in build/demo."

test: dev
	$(BIN)/python -m pytest

lint: dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy

# The slow checks: the sanitisers, a frozen application, Ray, and the export in a browser and in OpenVINO.
# Needs npm and Chromium.
travel: sanitize fuzz $(VENV)/.travel examples/web/node_modules
	$(BIN)/python -m pytest --override-ini addopts=-ra tests/travel

# Build from the sdist, then train, export and predict, with each dependency at the lowest version that it may have.
# torch alone is held at the tests' version, with its torchvision, to spare a download. KEEP=/dev/null takes its lowest.
KEEP ?= .ci/held.txt
lowest: dev
	$(BIN)/python .ci/lowest.py build/lowest --keep $(KEEP)

# Run the native tests under GCC's AddressSanitizer and UBSan, in a copy of the tree. They take in AVX-512's
# 16-lane kernels on any processor.
SANITIZERS := -O1 -g1 -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all -D_GLIBCXX_ASSERTIONS \
	-DFIXCORE_TEST_WIDE
sanitize: dev
	rm -rf build/sanitized && mkdir -p build/sanitized
	tar -c --exclude '*.so' --exclude node_modules fixcore kernels training export tests examples README.md \
		pyproject.toml setup.py | tar -x -C build/sanitized
	cd build/sanitized && CC=gcc CXX=g++ FIXCORE_FLAGS="$(SANITIZERS)" $(abspath $(BIN))/python setup.py -q build_ext --inplace
	cd build/sanitized && ASAN_OPTIONS=detect_leaks=0 \
		LD_PRELOAD="$$(gcc -print-file-name=libasan.so) $$(gcc -print-file-name=libstdc++.so)" \
		$(abspath $(BIN))/python -m pytest --capture sys tests/backends/test_native.py tests/kernels/test_crop.py tests/kernels/test_pixels.py \
		tests/test_adapt.py tests/test_plan.py tests/test_c_library.py -k 'not onnx'

# Fuzz the JPEG index and the plan's loader under the same sanitisers.
# For a long run of each: make fuzz FUZZ="--seed 1 --seconds 1800"
FUZZ ?= --runs 50000
fuzz: dev
	$(BIN)/python tests/io/fuzz_jpeg.py $(FUZZ)
	$(BIN)/python tests/fuzz_plan.py $(FUZZ)

# Build and install the C library with CMake alone. Then build classify.c on that, by its CMake package and by
# pkg-config, and have both classify a photo. Python only writes the model and the photo.
C := $(abspath build/c)
c-library: $(VENV)/.base
	cmake -S kernels -B $(C)/library
	cmake --build $(C)/library --parallel $$(getconf _NPROCESSORS_ONLN)
	cmake --install $(C)/library --prefix $(C)/prefix
	cmake -S tests/cmake -B $(C)/client -DCMAKE_PREFIX_PATH=$(C)/prefix
	cmake --build $(C)/client
	export PKG_CONFIG_PATH=$$(dirname $$(find $(C)/prefix -name fixcore.pc)) && $(CC) kernels/examples/classify.c \
		$$(pkg-config --cflags --libs fixcore) -Wl,-rpath,$$(pkg-config --variable libdir fixcore) -o $(C)/classify
	$(BIN)/fixcore export coffee-leaves --format c --out $(C)/export
	$(BIN)/python -c "import PIL.Image; PIL.Image.open('examples/leaves/rust.jpg').save('$(C)/rust.ppm')"
	$(C)/client/classify $(C)/rust.ppm $(C)/export/model.plan | grep '^rust '
	$(C)/classify $(C)/rust.ppm $(C)/export/model.plan | grep '^rust '

# Test and time the GPU paths with the packages that $(PYTHON) already has. It installs nothing.
gpu-check:
	$(PYTHON) -m benchmarks.gpu_check

# Cross-compile the engine for 64-bit Arm and run it under emulation. Needs g++-aarch64-linux-gnu and qemu-user.
neon-check: dev
	FIXCORE_TEST_NEON=1 $(BIN)/python -m pytest tests/backends/test_neon.py

# Install everything that training, export and the tests need.
dev: $(VENV)/.dev

clean:
	rm -rf $(VENV) build dist *.egg-info kernels/*.so examples/web/node_modules

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.base: $(BUILD_INPUTS) | $(BIN)/pip
	@echo "Installing fixcore into $(VENV) and compiling its engine: about a minute."
	$(BIN)/pip install --quiet --editable ".[video]"
	@touch $@

$(VENV)/.dev: $(BUILD_INPUTS) constraints.txt | $(BIN)/pip
	$(BIN)/pip install --constraint constraints.txt --editable ".[dev]"
	@touch $@ $(VENV)/.base

$(VENV)/.travel: $(VENV)/.dev
	$(BIN)/pip install --constraint constraints.txt --editable ".[travel]"
	@touch $@

examples/web/node_modules: examples/web/package.json
	cd examples/web && npm install --no-package-lock --no-audit --no-fund
	@touch $@
