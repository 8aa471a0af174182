PYTHON ?= python3
VENV ?= .venv
EXTRAS = transformer-lens,nnsight,chronos,timesfm,world,dev
BIN = $(VENV)/bin

# Torch goes in first, so that no other package picks its build.
define install
test -x $(1)/bin/python || $(PYTHON) -m venv $(1)
$(1)/bin/python -m pip install -q -c constraints.txt torch
$(1)/bin/python -m pip install -q $(2)
touch $@
endef

.PHONY: demo test test-slow test-remote test-lens2 test-lens4 lint bench

demo: $(VENV)/.core
	$(BIN)/manifold-steer compare

test: $(VENV)/.all
	$(BIN)/pytest -q

test-slow: $(VENV)/.all
	$(BIN)/pytest -q -m slow

test-remote: $(VENV)/.all
	bash tests/remote/run.sh

test-lens2 test-lens4: test-%: .venv-%/.ready
	.venv-$*/bin/pytest -q tests/test_transformer_lens.py

lint: $(VENV)/.all
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.all
	$(BIN)/python benchmarks/speed.py

$(VENV)/.core: pyproject.toml constraints.txt
	$(call install,$(VENV),-c constraints.txt -e .)

$(VENV)/.all: pyproject.toml constraints.txt
	$(call install,$(VENV),-c constraints.txt -e ".[$(EXTRAS)]")

# Backends whose versions cannot share the main environment.
.PRECIOUS: .venv-%/.ready
.venv-%/.ready: pyproject.toml tests/environments/%.txt
	$(call install,.venv-$*,-r tests/environments/$*.txt -e . pytest hypothesis)
