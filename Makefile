PYTHON ?= python3
VENV ?= .venv
DRIVER ?= --requirement requirements.txt
BIN := $(VENV)/bin
# Every install names the project, so that no group can downgrade one of its dependencies.
INSTALL := $(BIN)/python -m pip install --quiet --editable .

.PHONY: demo demo-full test drills lint bench

demo: $(VENV)/.base
	$(BIN)/python -m demo_site

demo-full: $(VENV)/.postgres
	$(BIN)/python -m demo_site --full

test: $(VENV)/.test
	$(BIN)/pytest --numprocesses 2 --dist loadfile $(ARGS)

drills: $(VENV)/.test
	$(BIN)/pytest -m drill -s $(ARGS)

lint: $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.bench
	$(BIN)/python -m bench $(ARGS)

# Each stamp stands for one set of installed packages.
$(VENV)/.base: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(INSTALL)
	touch $@

$(VENV)/.postgres: $(VENV)/.base requirements.txt
	$(INSTALL) $(DRIVER)
	touch $@

$(VENV)/.test $(VENV)/.lint $(VENV)/.bench: $(VENV)/.%: $(VENV)/.postgres
	$(INSTALL) --group $*
	touch $@

$(VENV)/.lint: $(VENV)/.test
