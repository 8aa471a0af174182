PYTHON ?= python3
VENV ?= .venv
EXTRAS = transformer-lens,nnsight,chronos,timesfm,world,explore,dev
BIN = $(VENV)/bin

# Torch goes in first, so that no other package picks its build.
define install
test -x $(1)/bin/python || $(PYTHON) -m venv $(1)
$(1)/bin/python -m pip install -q -c constraints.txt torch
$(1)/bin/python -m pip install -q $(2)
touch $@
endef

.PHONY: demo test test-slow test-remote test-install test-lens2 test-lens4 test-toto test-moment lint bench

demo: $(VENV)/.core
	$(BIN)/manifold-steer compare

test: $(VENV)/.all
	$(BIN)/pytest -q

test-slow: $(VENV)/.all
	$(BIN)/pytest -q -m slow

test-remote: $(VENV)/.all
	bash tests/remote/run.sh

test-install:
	PYTHON=$(PYTHON) bash tests/install.sh

test-lens2 test-lens4: test-%: .venv-%/.ready
	.venv-$*/bin/pytest -q tests/adapters/language/test_transformer_lens.py

test-toto: .venv-toto/.toto
	.venv-toto/bin/pytest -q --noconftest tests/adapters/forecasters/test_toto.py

# Under its own pins, and then beside this project's versions.
test-moment: .venv-moment/.moment $(VENV)/.all
	.venv-moment/bin/pytest -q --noconftest tests/adapters/forecasters/test_moment.py
	PYTHONPATH=.venv-moment/alone $(BIN)/pytest -q --noconftest tests/adapters/forecasters/test_moment.py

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

# toto-2 declares Python 3.12, and runs on 3.11.
.venv-toto/.toto: .venv-toto/.ready
	$(call install,.venv-toto,--no-deps --ignore-requires-python toto-2==2.0.0 dd-unit-scaling==0.1.0)

.venv-moment/.ready: pyproject.toml tests/environments/moment.txt
	$(call install,.venv-moment,-r tests/environments/moment.txt)

.venv-moment/.moment: .venv-moment/.ready
	.venv-moment/bin/python -m pip install -q --no-deps -e .
	.venv-moment/bin/python -m pip install -q --no-deps --upgrade --target .venv-moment/alone momentfm==0.1.4
	touch $@
