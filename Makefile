PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin

.PHONY: verify test bench docs

verify: $(VENV)/installed
	@$(BIN)/deltaproof verify $(ARGS)

test: $(VENV)/installed
	$(BIN)/tox $(ARGS)

bench: $(VENV)/installed
	$(BIN)/pytest harness/benchmarks --benchmark-columns=median,min,max,rounds $(ARGS)

docs: $(VENV)/installed
	$(BIN)/deltaproof verify --profile smoke --catalogue docs/claims.md

$(VENV)/installed: pyproject.toml constraints.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
