PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: demo test lint bench pins

demo: $(INSTALLED)
	$(BIN)/python examples/label-reviews/demo.py

# Many tests wait for other processes, so four workers pay even on two cores.
test: $(INSTALLED)
	$(BIN)/pytest -q -n 4 --dist worksteal

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict src plugins/*/src
	$(BIN)/lint-imports

bench: $(INSTALLED)
	$(BIN)/python benchmarks/run.py $(ARGS)

# After a change to what .venv holds, this makes it what a new clone gets.
pins:
	$(BIN)/pip freeze --exclude-editable > pins.txt

$(INSTALLED): pins.txt pyproject.toml $(wildcard plugins/*/pyproject.toml)
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check -r pins.txt
	$(BIN)/pip install --quiet --disable-pip-version-check --no-build-isolation --no-deps \
		-e . $(addprefix -e ,$(wildcard plugins/loopkit-*))
	$(BIN)/python -m compileall -q src plugins
	touch $@
