PYTHON ?= python3
# uv supplies the interpreter that .python-version names. Without uv on PATH, pip installs it here.
UV ?= $(or $(shell command -v uv),.uv/bin/uv)
BIN := .venv/bin

.PHONY: install demo test lint constraints

install: .venv/installed

demo: install
	$(BIN)/bno run quick

# The tests start hundreds of processes, which need bytecode, and often wait for them.
test: install
	$(BIN)/python -m compileall -q bno_workflows
	$(BIN)/pytest --numprocesses 3 --dist loadfile

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

constraints: | $(filter .uv/%,$(UV))
	$(UV) pip compile --quiet --upgrade --extra dev --no-annotate --python-version $$(cat .python-version) \
		--custom-compile-command "make constraints" --output-file constraints.txt pyproject.toml

.venv/installed: pyproject.toml constraints.txt .python-version | $(filter .uv/%,$(UV))
	$(UV) venv --quiet --clear .venv
	$(UV) pip install --quiet --python .venv --compile-bytecode --constraint constraints.txt --editable ".[dev]"
	touch $@

.uv/bin/uv:
	$(PYTHON) -m venv .uv
	.uv/bin/python -m pip install --quiet uv
