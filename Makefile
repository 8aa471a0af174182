PYTHON ?= python3
VENV ?= .venv
EXTRAS = transformer-lens,nnsight,chronos,timesfm,world,explore,dev
BIN = $(VENV)/bin

# Compiling every module takes most of an install's time. An environment that serves one lane
# leaves that to Python, which compiles the few that it imports, and must be allowed to keep them.
PIP_INSTALL = -m pip install -q $(if $(filter $(VENV)/%,$@),,--no-compile)
unexport PYTHONDONTWRITEBYTECODE

# Torch goes in first, so that no other package picks its build.
define install
test -x $(1)/bin/python || $(PYTHON) -m venv $(1)
$(1)/bin/python $(PIP_INSTALL) -c constraints.txt torch
$(1)/bin/python $(PIP_INSTALL) $(2)
touch $@
endef

.PHONY: demo environment test test-slow test-remote test-install test-lowest test-lens2 test-lens4
.PHONY: test-toto test-moment test-llama lint bench

demo: $(VENV)/.core
	$(BIN)/manifold-steer compare

environment: $(VENV)/.all

test: $(VENV)/.all
	$(BIN)/pytest -q

test-slow: $(VENV)/.all
	$(BIN)/pytest -q -m slow

test-remote: $(VENV)/.all
	bash tests/remote/run.sh

# An exported control vector, in conda-forge's build of llama.cpp.
test-llama: $(VENV)/.all .venv-llama/bin/llama-debug
	PATH="$$PATH:$(CURDIR)/.venv-llama/bin" $(BIN)/pytest -q -s -m llama tests/manifolds/test_export_in_llama.py

.venv-llama/bin/llama-debug:
	micromamba create -q -y -p $(CURDIR)/.venv-llama --override-channels -c conda-forge "llama.cpp=9222=cpu*"

test-install:
	PYTHON=$(PYTHON) bash tests/install.sh

# The tests that need no extra, at the lowest versions that pyproject.toml declares.
LOWEST_TESTS = geometry concepts clouds signals running manifolds report devices \
	evaluation/test_evaluation.py evaluation/test_findings.py evaluation/test_probes.py \
	cli/test_output_files.py adapters/test_module.py \
	adapters/language/test_huggingface.py adapters/language/test_steering_calls.py

test-lowest: .venv-lowest/.ready
	.venv-lowest/bin/python -m pytest -q $(addprefix tests/,$(LOWEST_TESTS))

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

# On PyPI an old torch comes with gigabytes of CUDA, so micromamba gets conda-forge's CPU build.
LOWEST = $(PYTHON) tests/environments/lowest.py
.venv-lowest/.ready: pyproject.toml tests/environments/lowest.py
	rm -rf .venv-lowest
	micromamba create -q -y -p $(CURDIR)/.venv-lowest -c conda-forge pip \
		"python=$$($(LOWEST) python)" "numpy==$$($(LOWEST) numpy)" \
		"pytorch==$$($(LOWEST) torch)=cpu_generic*"
	$(LOWEST) > .venv-lowest/pins.txt
	.venv-lowest/bin/python $(PIP_INSTALL) --only-binary :all: -r .venv-lowest/pins.txt -e . \
		hypothesis ipython pillow playwright pytest
	touch $@

# Backends whose versions cannot share the main environment.
.PRECIOUS: .venv-%/.ready
.venv-%/.ready: pyproject.toml tests/environments/%.txt
	$(call install,.venv-$*,-r tests/environments/$*.txt -e . pytest hypothesis)

# toto-2 declares Python 3.12, and runs on 3.11.
.venv-toto/.toto: .venv-toto/.ready
	.venv-toto/bin/python $(PIP_INSTALL) --no-deps --ignore-requires-python \
		toto-2==2.0.0 dd-unit-scaling==0.1.0
	touch $@

.venv-moment/.ready: pyproject.toml tests/environments/moment.txt
	$(call install,.venv-moment,-r tests/environments/moment.txt)

.venv-moment/.moment: .venv-moment/.ready
	.venv-moment/bin/python $(PIP_INSTALL) --no-deps -e .
	.venv-moment/bin/python $(PIP_INSTALL) --no-deps --upgrade --target .venv-moment/alone \
		momentfm==0.1.4
	touch $@
