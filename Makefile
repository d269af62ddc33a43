# Each target sets up its own virtual environment, and needs only the Python in .python-version.
PYTHON ?= python$(shell cat .python-version)
# Arguments for the race, such as RACE="resnet18 --threads 1", and for pytest.
RACE ?=
PYTEST ?=
# The scripts in benchmarks/ to run before the race. Those that need trained models look in PVP_TEST_DATA.
BENCH ?= folders commands interfaces node_calls isolation builtin_nodes model_nodes video cascades footprint new_sizes

.PHONY: demo test lint bench
.PRECIOUS: .venv-%/installed

demo: .venv-demo/installed
	.venv-demo/bin/python examples/demo/demo.py

test: .venv-test/installed
	.venv-test/bin/pytest --numprocesses auto --maxprocesses 8 --dist loadfile $(PYTEST)

lint: .venv-test/installed
	.venv-test/bin/ruff check .
	.venv-test/bin/ruff format --check .
	.venv-test/bin/mypy
	.venv-test/bin/lint-imports --no-logo

bench: .venv-bench/installed
	.venv-bench/bin/python -m compileall -q src
	set -e; for name in $(BENCH); do echo "## $$name"; .venv-bench/bin/python benchmarks/$$name.py; done
	.venv-bench/bin/python benchmarks/race.py $(RACE)

.venv-%/installed: pyproject.toml constraints.txt .python-version
	$(PYTHON) -m venv --clear .venv-$*
	.venv-$*/bin/pip install --quiet --disable-pip-version-check --constraint constraints.txt --editable ".[$*]"
	.venv-$*/bin/python -m compileall -q src  # Or PYTHONDONTWRITEBYTECODE would slow every start.
	touch $@
