PYTHON ?= python3
# The oldest release that pyproject.toml allows. It has wheels for Python 3.11 and 3.12.
NUMPY ?= numpy==2.0.0
BIN = .venv/$(if $(filter Windows_NT,$(OS)),Scripts,bin)

.PHONY: windows arm windows-slice arm-slice
.PHONY: test lint check demo bench performance fuzz fuzz-loops fuzz-python fuzz-calls fuzz-functions fuzz-gpu emulated gpu-check sweep slopes meshes soak compatibility

test: lint
	$(BIN)/python -m pytest -q -n auto

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

check: .venv/installed
	$(BIN)/python -m plait check $(ARGS)

demo: .venv/installed
	$(BIN)/python examples/rbm.py

fuzz: .venv/installed
	$(BIN)/python tests/fuzz.py $(ARGS)

fuzz-loops: .venv/installed
	$(BIN)/python tests/fuzz.py --transforms $(ARGS)
	$(BIN)/python tests/fuzz.py --nests $(ARGS)
	$(BIN)/python tests/fuzz.py --tiny $(ARGS)

fuzz-python: .venv/installed
	$(BIN)/python tests/fuzz.py --python $(ARGS)
	$(BIN)/python tests/fuzz.py --frames $(ARGS)
	$(BIN)/python tests/fuzz.py --handlers $(ARGS)
	$(BIN)/python tests/fuzz.py --aliases $(ARGS)

fuzz-calls: .venv/installed
	$(BIN)/python tests/fuzz.py --calls $(ARGS)

fuzz-functions: .venv/installed
	$(BIN)/python tests/numpy_functions/generated_calls.py $(ARGS)

fuzz-gpu: .venv/installed
	$(BIN)/python tests/fuzz.py --gpu $(ARGS)
	$(BIN)/python tests/fuzz.py --gpu-nests $(ARGS)

emulated: .venv/installed
	$(BIN)/python -m pytest -q -n auto --emulated $(ARGS) \
		$$(grep -rlE '^(from|import) oracle' tests --include='test_*.py' | grep -vE 'gpu/|test_embedding|test_targets')

# Under Wine and QEMU. Each sets itself up in build/.
SYSTEM_TESTS = tests/runtime/test_this_system.py
CORE_TESTS = $(SYSTEM_TESTS) tests/test_elementwise.py tests/test_fusion.py tests/loops/test_failures.py \
	tests/mesh/test_sharded_checkpoints.py tests/test_gemm.py::test_shapes_of_several_blocks \
	tests/test_disk_cache.py::test_a_damaged_entry_is_replaced tests/exporting/test_packages.py \
	tests/exporting/test_calls.py::test_draws_keep_their_streams \
	tests/exporting/test_calls.py::test_numpys_own_routines_and_their_errors

windows arm:
	$(PYTHON) tools/emulate.py $@ -m pytest -q $(CORE_TESTS)
	$(PYTHON) tools/emulate.py $@ tests/fuzz.py --count 150 $(ARGS)

SLICE = $(SYSTEM_TESTS) $(foreach seed,0 1 2,"tests/test_generated.py::test_program_agrees_with_numpy[$(seed)]")

windows-slice:
	$(PYTHON) tools/emulate.py windows -m pytest -q $(SLICE)

# A new process is slow to start under QEMU.
arm-slice:
	$(PYTHON) tools/emulate.py arm -m pytest -q $(SLICE) -k "not spawned and not longs"

# It installs nothing, as machines with GPUs often reach no index. $(PYTHON) needs Plait's dependencies.
gpu-check: OUT ?= build
gpu-check: export PYTHONPATH := src:$(PYTHONPATH)
gpu-check: export XLA_PYTHON_CLIENT_PREALLOCATE = false
gpu-check: SHELL = bash -o pipefail
gpu-check:
	mkdir -p $(OUT)
	timeout 150 $(PYTHON) -m plait check --device cuda 2>&1 | tee $(OUT)/gpu-check.txt; checked=$$?; \
	timeout 300 $(PYTHON) -m benchmarks.gpu $(ARGS) 2>&1 | tee $(OUT)/gpu-race.txt && exit $$checked

slopes: .venv/installed
	$(BIN)/python tests/exact_slopes.py
	PLAIT_ALL_SLOPES=1 $(BIN)/python -m pytest -q -n auto tests/rules
	$(BIN)/python tests/library_slopes.py

meshes: .venv/installed
	PLAIT_ALL_MESHES=1 $(BIN)/python -m pytest -q tests/mesh

sweep: .venv/installed
	$(BIN)/python tests/sweep.py $(ARGS)

soak: .venv/installed
	$(BIN)/python tests/soak.py $(ARGS)

# Stale bytecode would count towards every first call, and a forced OpenBLAS core would slow NumPy.
bench: .venv-bench/installed
	.venv-bench/bin/python -m compileall -q src benchmarks
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE .venv-bench/bin/python -m benchmarks $(ARGS)

performance: .venv-bench/installed
	.venv-bench/bin/python -m benchmarks.page $(ARGS)

# On a Python that is too new for that release, add NUMPY=numpy.
compatibility:
	$(PYTHON) -m venv --clear .venv-compatibility
	.venv-compatibility/bin/pip install -q -e ".[test,examples]" "$(NUMPY)"
	.venv-compatibility/bin/python -m pytest -q -n auto $(ARGS)

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -e ".[test,examples]"
	$(BIN)/python -m compileall -q src
	touch $@

# The peers are large and pin their own llvmlite and NumPy, so they get their own environment.
.venv-bench/installed: pyproject.toml
	$(PYTHON) -m venv .venv-bench
	.venv-bench/bin/pip install -q -e ".[bench]"
	touch $@
