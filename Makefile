PYTHON ?= python3

.PHONY: test lint demo bench fuzz

test: lint
	.venv/bin/python -m pytest -q -n auto

lint: .venv/installed
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy

demo: .venv/installed
	.venv/bin/python examples/rbm.py

fuzz: .venv/installed
	.venv/bin/python tests/fuzz.py

bench: .venv-bench/installed
	.venv-bench/bin/python -m benchmarks $(ARGS)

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
