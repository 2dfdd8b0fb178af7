PYTHON ?= python3
VENV ?= .venv
LABEL_VENV ?= .venv-label
BIN := $(VENV)/bin

.PHONY: install install-label demo test test-label test-wheel lint

install: $(VENV)/.installed

$(VENV)/.installed: requirements.txt pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet -r requirements.txt
	touch $@

install-label: $(LABEL_VENV)/.installed

# MONAI Label's own requirements pin old releases and bring models that are not needed, hence --no-deps.
$(LABEL_VENV)/.installed: requirements-label.txt pyproject.toml
	$(PYTHON) -m venv $(LABEL_VENV)
	$(LABEL_VENV)/bin/python -m pip install --quiet -r requirements-label.txt
	$(LABEL_VENV)/bin/python -m pip install --quiet --no-deps monailabel==0.8.5 pydicom-seg==0.4.1
	touch $@

demo: install
	$(BIN)/python -m monai.bundle run --config_file bundles/vista_tta/configs/inference.yaml

test: install
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist loadfile

test-label: install-label
	$(LABEL_VENV)/bin/python -m pytest tests/label/test_*.py

test-wheel: install
	$(BIN)/python -m pytest tests/wheel/test_*.py

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
