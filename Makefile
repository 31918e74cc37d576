# uv finds or fetches the interpreter that .python-version names, whichever python3 is on PATH.
VENV ?= .venv
LOCK = requirements-dev.txt
BIN = $(VENV)/bin
UV := $(shell command -v uv || echo .venv-uv/bin/uv)
INSTALL = $(UV) pip install -q --compile-bytecode --python

.PHONY: help demo test test-models lint format notebooks benchmarks upgrade

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "%-12s %s\n", $$1, $$2 }' Makefile

demo: $(VENV)/.package ## Run a guarded agent with a scripted model
	$(BIN)/aiceberg-hooks demo

test: $(VENV)/.tools ## Run the tests
	$(BIN)/python -m pytest -q -n auto --maxprocesses 4

# In an environment of its own, because transformers requires tokenizers 0.x.
test-models: | $(VENV)-models/bin/python ## Test with real models (installs torch, downloads 900 MB)
	$(INSTALL) $(VENV)-models -e '.[test,transformers]' presidio-analyzer
	$(VENV)-models/bin/python -m pytest -q -m hub
	$(VENV)-models/bin/python -m pytest -q tests/detectors/test_model_detectors.py

lint: $(VENV)/.tools ## Run ruff on all code, and strict mypy on the source
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

format: $(VENV)/.tools ## Format the code and apply ruff's safe fixes
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

notebooks: $(VENV)/.tools ## Rebuild notebooks/ from recipes/
	$(BIN)/python notebooks/build.py

# In an environment of its own, because AgentDojo requires tokenizers 0.x.
benchmarks: | $(VENV)-benchmarks/bin/python ## Measure overhead, the scan and AgentDojo
	$(INSTALL) $(VENV)-benchmarks -e '.[test,benchmarks]'
	$(VENV)-benchmarks/bin/python benchmarks/overhead.py
	$(VENV)-benchmarks/bin/python benchmarks/checkpointer.py
	$(VENV)-benchmarks/bin/python benchmarks/tenants.py
	$(VENV)-benchmarks/bin/python benchmarks/scan.py
	$(VENV)-benchmarks/bin/python benchmarks/dojo.py

upgrade: | $(UV) ## Lock the latest development tools in requirements-dev.txt
	$(UV) pip compile -q setup.cfg --extra test --extra lint --upgrade --universal \
		--python-version $$(cat .python-version) --no-header --no-annotate -o $(LOCK)

.venv-uv/bin/uv:
	cd / && python3 -m venv "$(CURDIR)/.venv-uv"
	.venv-uv/bin/pip install -q uv

$(BIN)/python $(VENV)-models/bin/python $(VENV)-benchmarks/bin/python: | $(UV)
	$(UV) venv -q $(@:/bin/python=)

$(VENV)/.package: setup.cfg $(LOCK) | $(BIN)/python $(UV)
	$(INSTALL) $(VENV) -c $(LOCK) -e .
	touch $@

$(VENV)/.tools: setup.cfg $(LOCK) | $(BIN)/python $(UV)
	$(INSTALL) $(VENV) -r $(LOCK) -e .
	touch $@ $(VENV)/.package
