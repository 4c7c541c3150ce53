PYTHON ?= python3
BIN := .venv/bin
TORCH := $(shell grep -ow 'torch==[0-9.]*' pyproject.toml)

.PHONY: bench lab report spike test test-ios test-kotlin test-macos test-quick test-slow test-swift

lab: .venv/ready
	$(BIN)/gptlab lab notebooks

report: .venv/ready
	$(BIN)/gptlab report notebooks/01_explorer.ipynb -o report.html

bench: .venv/ready
	$(BIN)/python tools/bench.py

spike: .venv/ready
	$(BIN)/python tools/spike.py spike

test: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python tools/get_browser.py
	$(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder

test-quick: .venv/ready
	HF_HUB_OFFLINE=1 $(BIN)/pytest -q -n 2 --dist worksteal -m 'not (thorough or slow or swift or kotlin)'

test-swift: .venv/ready
	swift --version
	$(BIN)/pytest -m swift -rP

test-kotlin: .venv/ready
	kotlinc -version
	$(BIN)/pytest -m kotlin

test-macos: .venv/ready
	$(BIN)/pytest -m 'macos and not slow' -rP

test-ios: .venv/ready
	$(BIN)/pytest -m 'macos and slow' -rP

test-slow: .venv/ready
	$(BIN)/pytest -m slow -rP

# torch goes first and alone, so that TORCH_INDEX can choose its CPU build. pip would compile on one
# core, so compileall does it on all. A few files are for other Pythons, and fail harmlessly.
.venv/ready: pyproject.toml
	@$(PYTHON) tools/check_platform.py
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile $(TORCH) $(if $(TORCH_INDEX),--index-url $(TORCH_INDEX))
	$(BIN)/pip install --quiet --no-compile --editable '.[android,cluster,corpus,test]'
	$(BIN)/pip install --quiet --no-compile --editable '.[coreai]' || echo "Going on without Core AI, which needs macOS 26 or glibc 2.34."
	$(BIN)/python -W ignore -m compileall -qq -j 0 .venv gptlab || true
	touch $@
