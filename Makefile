PYTHON ?= python3
DEVICE ?= cuda
# The set-up chooses where torch comes from, unless TORCH_INDEX is set. An empty one means pip's usual index.
TORCH_FLAG := $(if $(filter undefined,$(origin TORCH_INDEX)),,--torch-index "$(TORCH_INDEX)")
BIN := .venv/bin
# Even on two cores a third worker pays, since many tests wait for a browser or a server.
PYTEST := -m pytest --numprocesses 3 --dist worksteal
QUICK := tests/images tests/datasets tests/predicting tests/runs tests/training/test_recipes.py

# The tests start many processes, and each would otherwise compile the source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-all quick lint gpu-check lowest docs reference wheels wine-check

demo: .venv/product
	$(BIN)/sightsmith demo

test: .venv/installed
	$(BIN)/python $(PYTEST) -m "not slow"

test-all: .venv/installed
	$(BIN)/python $(PYTEST)

quick: .venv/installed
	$(BIN)/python $(PYTEST) $(QUICK)

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# It fails where there is no such device. On a Mac: make gpu-check DEVICE=mps
gpu-check: .venv/installed
	SIGHTSMITH_DEVICE=$(DEVICE) HF_HUB_OFFLINE=1 $(BIN)/pytest tests/training/test_devices.py
	HF_HUB_OFFLINE=1 $(BIN)/python benchmarks/feeding.py build/feeding-$(DEVICE) $(DEVICE)

# The product's dependencies at their lowest declared versions, and the tests' own at the newest that fit them.
lowest: .venv/installed
	$(BIN)/uv venv --clear --python $(BIN)/python build/lowest
	$(BIN)/uv pip install --python build/lowest --resolution lowest-direct --editable ".[all]"
	$(BIN)/uv pip freeze --python build/lowest | grep -E "^(numpy|pyarrow)==" > build/lowest/held.txt
	$(BIN)/uv pip install --python build/lowest --constraint build/lowest/held.txt --editable ".[all,test]"
	build/lowest/bin/python $(PYTEST) -m "not slow" $(TESTS)

# The tests in Windows' own Python. docs/platforms.md says what this needs.
wine-check:
	$(PYTHON) scripts/wine.py

docs: .venv/installed
	$(BIN)/mkdocs build --strict

reference: .venv/installed
	$(BIN)/python scripts/write_reference.py

wheels: .venv/installed
	$(BIN)/pip wheel --quiet --no-deps --wheel-dir dist . ./runtime

.venv/product: pyproject.toml scripts/set_up.py
	$(PYTHON) -m venv .venv
	$(BIN)/python scripts/set_up.py $(TORCH_FLAG)
	touch $@

# Compiling every installed file takes minutes. Python compiles those that are used when it imports them.
.venv/installed: .venv/product
	$(BIN)/pip install --no-compile --editable ".[dev]"
	touch $@
