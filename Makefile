PYTHON ?= python3
# The oldest release that pyproject.toml allows. It has wheels for Python 3.11 and 3.12.
NUMPY ?= numpy==2.0.0

.PHONY: test lint demo bench fuzz fuzz-loops fuzz-python fuzz-calls fuzz-functions fuzz-gpu emulated gpu-check sweep slopes meshes soak compatibility

test: lint
	.venv/bin/python -m pytest -q -n auto

lint: .venv/installed
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports --no-cache

demo: .venv/installed
	.venv/bin/python examples/rbm.py

fuzz: .venv/installed
	.venv/bin/python tests/fuzz.py $(ARGS)

fuzz-loops: .venv/installed
	.venv/bin/python tests/fuzz.py --transforms $(ARGS)
	.venv/bin/python tests/fuzz.py --nests $(ARGS)
	.venv/bin/python tests/fuzz.py --tiny $(ARGS)

fuzz-python: .venv/installed
	.venv/bin/python tests/fuzz.py --python $(ARGS)
	.venv/bin/python tests/fuzz.py --frames $(ARGS)
	.venv/bin/python tests/fuzz.py --aliases $(ARGS)

fuzz-calls: .venv/installed
	.venv/bin/python tests/fuzz.py --calls $(ARGS)

fuzz-functions: .venv/installed
	.venv/bin/python tests/numpy_functions/generated_calls.py $(ARGS)

fuzz-gpu: .venv/installed
	.venv/bin/python tests/fuzz.py --gpu $(ARGS)
	.venv/bin/python tests/fuzz.py --gpu-nests $(ARGS)

emulated: .venv/installed
	.venv/bin/python -m pytest -q -n auto --emulated $(ARGS) \
		$$(grep -rlE '^(from|import) oracle' tests --include='test_*.py' | grep -vE 'gpu/|test_embedding|test_targets')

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
	.venv/bin/python tests/exact_slopes.py
	PLAIT_ALL_SLOPES=1 .venv/bin/python -m pytest -q -n auto tests/rules
	.venv/bin/python tests/library_slopes.py

meshes: .venv/installed
	PLAIT_ALL_MESHES=1 .venv/bin/python -m pytest -q tests/mesh

sweep: .venv/installed
	.venv/bin/python tests/sweep.py $(ARGS)

soak: .venv/installed
	.venv/bin/python tests/soak.py $(ARGS)

bench: .venv-bench/installed
	.venv-bench/bin/python -m benchmarks $(ARGS)

# On a Python that is too new for that release, add NUMPY=numpy.
compatibility:
	$(PYTHON) -m venv --clear .venv-compatibility
	.venv-compatibility/bin/pip install -q -e ".[test,examples]" "$(NUMPY)"
	.venv-compatibility/bin/python -m pytest -q -n auto $(ARGS)

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	.venv/bin/pip install -q -e ".[test,examples]"
	.venv/bin/python -m compileall -q src
	touch $@

# The peers are large and pin their own llvmlite and NumPy, so they get their own environment.
.venv-bench/installed: pyproject.toml
	$(PYTHON) -m venv .venv-bench
	.venv-bench/bin/pip install -q -e ".[bench]"
	.venv-bench/bin/python -m compileall -q src
	touch $@
