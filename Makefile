PYTHON ?= python3
VENV ?= $(if $(filter test-oldest,$(MAKECMDGOALS)),.venv-oldest,.venv)
BIN := $(VENV)/bin
PYTEST = OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile $(ARGS)

DATA = data/$(DATASET)
CACHE = stores/$(DATASET)
# A Ray job runs in a copy of this folder, where a relative path would lead nowhere.
absolute = $(if $(or $(filter /%,$(firstword $1)),$(findstring ://,$1)),$1,$(CURDIR)/$1)
quoted = '$(subst ','\'',$1)'
home = $(if $(filter ~/%,$(firstword $1)),$(HOME)$(subst ^~,,^$1),$1)
path = $(call quoted,$(call home,$1))
need_dataset = $(if $(DATASET),,$(error Name a data set, as in: make $@ DATASET=hmdb51))

.PHONY: help install demo test test-oldest extract submit bench gpu-check
.NOTPARALLEL:

help:
	@echo 'make demo                     draw clips, extract, train, evaluate and write a report'
	@echo 'make test                     lint, type check and test'
	@echo 'make test-oldest              test on the lowest versions that setup.cfg allows, in .venv-oldest'
	@echo 'make extract DATASET=hmdb51   [DATA=data/hmdb51] [CACHE=stores/hmdb51] [ARGS=...]'
	@echo 'make submit DATASET=hmdb51    the same as a job on the Ray cluster at RAY_ADDRESS'
	@echo 'make bench                    time extraction, training and evaluation [ARGS=...]'
	@echo 'make gpu-check                compare a GPU with the CPU and time each stage, within 8 minutes'
	@echo 'make install                  only build $(VENV), which the others do on first use'

install: $(VENV)/.installed

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "fsar needs Python 3.11 or newer: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install --editable .
	touch $@

$(VENV)/.installed-dev: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install --editable '.[dev]'
	touch $@ $(VENV)/.installed

demo: install
	$(BIN)/fsar demo $(ARGS)

test: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(PYTEST)

# Each lower bound becomes a constraint, or uv would raise one to suit the newest indirect dependency.
# The install runs each time, so that the venv follows setup.cfg and tests this checkout.
test-oldest: | $(BIN)/python
	$(BIN)/python -m pip install --quiet uv
	sed -nE 's/^ +([A-Za-z0-9_-]+)(\[.*\])?>=([0-9.]+).*/\1==\3.*/p' setup.cfg > $(VENV)/oldest.txt
	$(BIN)/uv pip install --python $(BIN)/python --resolution lowest-direct --upgrade \
		--constraints $(VENV)/oldest.txt --editable '.[dev]'
	$(PYTEST)

extract: install
	$(need_dataset)
	$(BIN)/fsar extract $(DATASET) --data $(call path,$(DATA)) --cache $(call path,$(CACHE)) $(ARGS)

submit: install
	$(need_dataset)
	$(BIN)/ray job submit --working-dir . -- python -m fsar.jobs.extract $(DATASET) \
		--data $(call quoted,$(call absolute,$(call home,$(DATA)))) \
		--cache $(call quoted,$(call absolute,$(call home,$(CACHE)))) $(ARGS)

bench: install
	$(BIN)/python -m benchmarks.speed $(ARGS)

gpu-check: $(VENV)/.installed-dev
	$(BIN)/python -m benchmarks.gpu_check $(ARGS)
