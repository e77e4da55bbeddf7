PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint check

demo: .venv/run
	$(BIN)/streamd demo

# More processes than cores, since many tests wait for calls in real time.
test: .venv/test
	$(BIN)/pytest -n 4 --dist worksteal

# mypy follows the training code into PyTorch, so this one installs it.
lint: .venv/lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy

check: lint test

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/run: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/test: .venv/run
	$(BIN)/pip install --quiet --editable '.[test]'
	touch $@

.venv/lint: .venv/run
	$(BIN)/pip install --quiet --editable '.[lint,train]'
	touch $@
