PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.installed

.PHONY: lab test check lint install studies exercises pocket

lab: $(READY)  ## open the course in JupyterLab
	$(BIN)/rlwb lab

test: lint  ## everything, with every lesson and solution
	$(BIN)/mypy
	$(BIN)/pytest

check: lint  ## the quick subset
	$(BIN)/pytest -q -m "not slow"

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports

studies: $(READY)  ## run the recorded studies again
	$(BIN)/rlwb studies

exercises: $(READY)  ## generate the student notebooks from their masters
	$(BIN)/rlwb exercises exercises/solutions exercises

pocket: $(READY)  ## pretrain a new pocket model
	$(BIN)/rlwb build-pocket runs/pocket

install: $(READY)

$(READY): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or newer is needed. Try: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --constraint constraints.txt --editable '.[dev]'
	touch $@
