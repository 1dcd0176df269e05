# `make` builds build/quantry. `make demo` and `make test` first install whatever they lack, as root
# or through sudo. Python environments are kept in $(CACHE).
PREFIX ?= /usr/local
CACHE ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/quantry
VENV := $(CACHE)/venv
TORCH_VENV := $(CACHE)/venv-torch
VENDORS_VENV := $(CACHE)/venv-vendors
FUZZ_RUNS ?= 2000

BUILD_PACKAGES := gcc libc6-dev cmake ninja-build pkg-config libdnnl-dev libprotobuf-c-dev \
	protobuf-c-compiler libzip-dev zlib1g-dev libjansson-dev libyaml-dev libjpeg-dev libpng-dev \
	libcsv-dev libsndfile1-dev liblapack-dev
DEMO_PACKAGES := $(BUILD_PACKAGES) dataset-fashion-mnist
TEST_PACKAGES := $(DEMO_PACKAGES) ccache libcmocka-dev python3-venv git time openmpi-bin \
	libopenmpi-dev g++ chromium fonts-liberation dpkg-dev file groff-base locales zsh
CLANG_PACKAGES := clang clang-format clang-tidy libclang-rt-dev libomp-dev

CONFIGURE := cmake -S . -G Ninja --log-level=WARNING
CHECKED := -DQUANTRY_TESTS=ON -DQUANTRY_WERROR=ON -DCMAKE_C_COMPILER_LAUNCHER=ccache
SOURCES = $(shell find include src tests examples bench -name '*.[ch]' -o -name '*.cu*' -o -name '*.cpp')
# Tests run side by side, so their threads must not spin while they wait.
TESTING := QUANTRY=$(CURDIR)/build/quantry OMP_WAIT_POLICY=passive
export CCACHE_BASEDIR := $(CURDIR)

.PHONY: build packages demo test test-torch test-stock test-devices test-cuda test-aarch64 \
	sanitize lint install deb wheel clean checked-build

build:
	$(CONFIGURE) -B build
	cmake --build build

packages:
	tools/install-packages $(BUILD_PACKAGES)

demo:
	tools/install-packages $(DEMO_PACKAGES)
	$(MAKE) build
	examples/demo.sh

checked-build:
	tools/install-packages $(TEST_PACKAGES)
	tools/make-environment $(VENV) tests/requirements.txt
	$(CONFIGURE) -B build $(CHECKED)
	cmake --build build

test: checked-build
	$(TESTING) ctest --test-dir build -j $$(nproc) --output-on-failure
	$(TESTING) $(VENV)/bin/pytest -n auto --dist loadfile \
		--ignore tests/torch --ignore tests/stock --ignore tests/devices

test-torch: checked-build
	tools/make-environment $(TORCH_VENV) tests/torch/requirements.txt
	$(TESTING) $(TORCH_VENV)/bin/pytest tests/torch tests/stock -m "not sweep"

# Every architecture in tests/stock, where test-torch takes a sample.
test-stock: checked-build
	tools/make-environment $(TORCH_VENV) tests/torch/requirements.txt
	$(TESTING) $(TORCH_VENV)/bin/pytest tests/stock

# Every operator through every vendor's own tool. Too slow for every change; the tests take a sample.
test-devices: checked-build
	tools/make-environment $(TORCH_VENV) tests/torch/requirements.txt
	$(TESTING) PYTHONPATH=tests $(TORCH_VENV)/bin/python -m devices.sweep '^(?!rockchip).*'$(ROUTES)
	tools/make-environment $(VENDORS_VENV) tests/devices/requirements.txt
	$(TESTING) PYTHONPATH=tests $(VENDORS_VENV)/bin/python -m devices.sweep '^(?=rockchip).*'$(ROUTES)
	$(TESTING) $(VENDORS_VENV)/bin/pytest tests/devices

# On a GPU: each kernel and whole runs beside the CPU's, and the first under NVIDIA's checker too.
# The tests of two ranks need two GPUs.
test-cuda: checked-build
	LD_LIBRARY_PATH=build:$$LD_LIBRARY_PATH build/tests/backend_cuda
	LD_LIBRARY_PATH=build:$$LD_LIBRARY_PATH compute-sanitizer --error-exitcode 1 build/tests/backend_cuda
	$(TESTING) CUDA_MODULE_FOLDER=$(CURDIR)/build $(VENV)/bin/pytest tests/backend \
		$(if $(filter 1,$(shell nvidia-smi -L | wc -l)),-k 'not two_ranks')

# The C tests again, cross-compiled and under qemu-user. Too slow for every change.
test-aarch64:
	tests/on-aarch64

# The C tests, and a short seeded run of each fuzzer, under ASan and UBSan.
sanitize: checked-build
	tools/install-packages $(CLANG_PACKAGES)
	$(CONFIGURE) -B build/san $(CHECKED) -DCMAKE_C_COMPILER=clang -DCMAKE_CXX_COMPILER=clang++ \
		-DQUANTRY_SANITIZE=ON
	cmake --build build/san
	$(TESTING) ctest --test-dir build/san -j $$(nproc) --output-on-failure
	$(TESTING) PYTHON=$(VENV)/bin/python tools/fuzz -runs=$(FUZZ_RUNS)

lint: checked-build
	tools/install-packages $(CLANG_PACKAGES)
	tools/make-environment $(TORCH_VENV) tests/torch/requirements.txt
	@clang-format --dry-run --Werror $(SOURCES)
	run-clang-tidy -p build -quiet '^$(CURDIR)/(src|tests|examples|bench)/.*\.c(pp)?$$' \
		>build/tidy.log 2>&1 || { grep -A3 -E '(error|warning):' build/tidy.log; exit 1; }
	$(VENV)/bin/ruff check
	$(VENV)/bin/ruff format --check
	$(VENV)/bin/mypy --python-executable $(TORCH_VENV)/bin/python

install: build
	cmake --install build --prefix $(PREFIX)

deb: build
	cpack --config build/CPackConfig.cmake -B dist

wheel:
	QUANTRY_REQUIRE_LICENSES=1 python3 -m pip wheel --no-deps -w dist .

clean:
	rm -rf build dist
