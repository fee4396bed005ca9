PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

# For the tests. With 0 they run in pytest's own process.
PROCESSES ?= 2

# The extra for the CUDA version that nvidia-smi shows: cuda12 or cuda13.
CUDA ?= cuda13

# For a GPU machine with no network, run `make wheels` elsewhere and copy wheels/ along: Git ignores
# it. They are the packages that an image with CuPy, PyTorch, PyG, Numba, pytest and the usual
# scientific Python lacks, and take 40 MiB. Keep DuckDB's 24, or some tests cannot be collected.
# For Cora's figures, copy its folder along too, and name it: ARGS="--cora wheels/cora".
WHEELS ?= alembic bokeh cffi colorlog cryptography dask distributed duckdb locket mako msgspec \
	optuna partd platformdirs pooch pycparser pymetis tblib tornado xyzservices zict
WHEEL_PYTHON ?= 3.12
WHEEL_PLATFORMS ?= manylinux_2_28_x86_64 manylinux_2_27_x86_64 manylinux_2_17_x86_64 \
	manylinux2014_x86_64

ifeq ($(wildcard wheels/*.whl),)
GPU_PACKAGES := $(VENV)/has-$(CUDA)
REPORT_PACKAGES := $(VENV)/has-$(CUDA),peers
GPU_PYTHON := $(BIN)/python
else
GPU_PACKAGES := .venv-wheels/installed
REPORT_PACKAGES := $(GPU_PACKAGES)
GPU_PYTHON := PYTHONPATH="$(CURDIR):$(CURDIR)/.venv-wheels$${PYTHONPATH:+:$$PYTHONPATH}" $(PYTHON)
endif

.PHONY: demo test lint test-install test-gpu bench bench-gpu gpu-report wheels

demo: $(VENV)/installed
	$(BIN)/gnndask train demo --workers 2

# A file's tests stay in one process, since they share clusters. Files keep their order, so that
# those of the backends fill Numba's cache before any cluster's workers would each compile for it.
test: $(VENV)/has-test
	$(BIN)/python -m pytest -n $(PROCESSES) --dist loadfile --no-loadscope-reorder $(ARGS)

lint: $(VENV)/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test-install:
	PYTHON=$(PYTHON) bash tests/install.sh

test-gpu: $(GPU_PACKAGES)
	$(GPU_PYTHON) -c 'from gnndask.backends.cuda.devices import require_gpu; require_gpu()'
	$(GPU_PYTHON) -m pytest -m gpu $(ARGS)

bench: $(VENV)/installed
	$(BIN)/python -m benchmarks.epochs $(ARGS)

# All parts, or some: make gpu-report PARTS="tests epochs". ARGS=--help lists them.
bench-gpu: PARTS ?= epochs budget aggregation
gpu-report bench-gpu: $(REPORT_PACKAGES)
	$(GPU_PYTHON) -m benchmarks.gpu_report $(PARTS) $(ARGS)

wheels: | $(BIN)/pip
	rm -rf wheels
	$(BIN)/pip download --quiet --dest wheels --no-deps --only-binary :all: \
		--python-version $(WHEEL_PYTHON) $(addprefix --platform ,$(WHEEL_PLATFORMS)) $(WHEELS)

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
		{ echo "gnndask needs Python 3.11 or later. Name one, as in: make PYTHON=python3.12"; exit 1; }
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

# The package with the test extra and those that the name lists.
$(VENV)/has-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[test,$*]'
	touch $@ $(VENV)/has-test $(VENV)/installed

.venv-wheels/installed: $(wildcard wheels/*.whl)
	rm -rf $(@D)
	$(PYTHON) -m pip install --quiet --no-index --no-deps --no-compile --target $(@D) $^
	touch $@
