PYTHON ?= python3
VENV ?= .venv
LABEL_VENV ?= .venv-label
NNUNET_VENV ?= .venv-nnunet
# For test-newest and test-lowest: a version, which uv finds or downloads, or the path of a Python.
NEWEST_PYTHON ?= 3.15
OLDEST_PYTHON ?= 3.11
NEWEST_VENV ?= .venv-newest
LOWEST_VENV ?= .venv-lowest
BIN := $(VENV)/bin
IN_PARALLEL := --numprocesses auto --maxprocesses 4 --dist loadfile
PACKAGES := import sysconfig; print(sysconfig.get_path("purelib"))
MAIN_JOBS := tests/demo/test_*.py tests/bundles/test_targets.py tests/bundles/test_stored.py

.PHONY: install install-label demo lint test test-slow test-demo test-browser test-dicom test-label test-nnunet
.PHONY: test-wheel test-newest test-lowest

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

# nnU-Net's environment borrows the large libraries from the main one. --no-deps spares timm and torchvision.
$(NNUNET_VENV)/.installed: requirements-nnunet.txt $(VENV)/.installed
	$(BIN)/python -m venv --without-pip $(NNUNET_VENV)
	$(BIN)/python -c '$(PACKAGES)' > "$$($(NNUNET_VENV)/bin/python -c '$(PACKAGES)')/main.pth"
	$(NNUNET_VENV)/bin/python -m pip install --quiet -r requirements-nnunet.txt
	$(NNUNET_VENV)/bin/python -m pip install --quiet --no-deps nnunetv2==2.8.1 dynamic-network-architectures==0.4.4
	touch $@

demo: install
	$(BIN)/python -m monai.bundle run --config_file bundles/vista_tta/configs/inference.yaml

test: install
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest $(IN_PARALLEL) -m "not slow"

test-slow: install
	$(BIN)/python -m pytest -m slow

# Needs Chromium on the PATH.
test-browser: install
	$(BIN)/python -m pytest tests/browser/test_*.py

# Needs Orthanc on the PATH.
test-dicom: install
	$(BIN)/python -m pytest tests/dicom/test_*.py

test-demo: install
	$(BIN)/python -m pytest tests/demo/test_*.py

# The demo, and every bundle's main job, on the newest Python that torch supports.
test-newest: install
	$(BIN)/uv venv --quiet --clear --python $(NEWEST_PYTHON) $(NEWEST_VENV)
	$(BIN)/uv pip install --quiet --python $(NEWEST_VENV) -r requirements.txt
	$(NEWEST_VENV)/bin/python -m pytest $(MAIN_JOBS) tests/bundles/test_inference.py tests/bundles/test_growing.py

# The same with the lowest versions that pyproject.toml admits.
test-lowest: install
	$(BIN)/uv venv --quiet --clear --python $(OLDEST_PYTHON) $(LOWEST_VENV)
	$(BIN)/uv pip install --quiet --python $(LOWEST_VENV) --resolution lowest-direct --editable .
	$(BIN)/uv pip install --quiet --python $(LOWEST_VENV) hypothesis pytest
	$(LOWEST_VENV)/bin/python -m pytest $(MAIN_JOBS)

test-label: install-label
	$(LABEL_VENV)/bin/python -m pytest tests/label/test_*.py

test-nnunet: $(NNUNET_VENV)/.installed
	NNUNET_VENV=$(NNUNET_VENV) OMP_NUM_THREADS=1 $(BIN)/python -m pytest tests/nnunet/test_*.py

test-wheel: install
	$(BIN)/python -m pytest tests/wheel/test_*.py

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
