PYTHON ?= python3
MODEL ?= googlenet
BIN := .venv/bin
READY := .venv/.installed
OLDEST := .venv-oldest
PARALLEL := -n auto --maxprocesses 4 --dist worksteal
QUICK := tests/test_api.py tests/test_cli.py tests/test_system.py tests/analysis tests/data tests/ops \
	$(addprefix tests/evaluation/test_,outputs.py predictor.py selection.py splits.py) \
	$(addprefix tests/training/test_,execution.py kfold.py loop.py scoring_crop.py step.py updates.py)
# ARGS may choose tests from only one of a target's two runs. pytest ends the other with status 5.
OR_NONE_CHOSEN = $(if $(ARGS),|| [ $$? = 5 ])
# Paths reach the commands through the environment, so spaces and quotes in them are safe.
export DATA CHECKPOINT

.PHONY: help demo train eval test test-quick test-gpu test-oldest lint bench

help: ## list these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "make %-12s %s\n", $$1, $$2}' Makefile

$(READY): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --editable '.[dev]'
	touch $@

demo: $(READY) ## train GoogLeNet on drawn images and score it with 10 crops
	@run="runs/demo-$$(date +%Y%m%d-%H%M%S)" && \
	$(BIN)/python -m trainer data=demo data.crop=64 epochs=6 batch_size=32 devices=1 output="$$run" && \
	$(BIN)/python -m trainer eval data=demo crops=10 devices=1 checkpoint="$$run" && \
	echo "See the curves with: $(BIN)/tensorboard --logdir $$run"

train: $(READY) ## train: MODEL=alexnet DATA=DIR ARGS='epochs=30 batch_size=64'
	$(BIN)/python -m trainer model=$(MODEL) "data.root=$$DATA" $(ARGS)

eval: $(READY) ## score with 10 crops: CHECKPOINT=RUN DATA=DIR
	$(BIN)/python -m trainer eval "checkpoint=$$CHECKPOINT" "data.root=$$DATA" crops=10 $(ARGS)

lint: $(READY) ## check style, types and the order of imports
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

test: lint ## lint, the CPU tests, and the short tier of the GPU tests
	$(BIN)/python -m pytest $(PARALLEL) -m 'not gpu' $(ARGS) $(OR_NONE_CHOSEN)
	$(BIN)/python -m tests.gpu $(PARALLEL) -m 'gpu and not slow' $(ARGS) $(OR_NONE_CHOSEN)

test-quick: $(READY) ## two minutes of the CPU tests, for use while working
	$(BIN)/python -m pytest $(PARALLEL) -m 'not gpu' $(QUICK) $(ARGS)

test-gpu: $(READY) ## all the GPU tests, on a card or else on the simulator
	$(BIN)/python -m tests.gpu $(PARALLEL) -m gpu $(ARGS)

$(OLDEST)/.installed: pyproject.toml
	$(PYTHON) -m venv $(OLDEST)
	$(OLDEST)/bin/python -m pip install --editable '.[dev]' 'torch==2.11.*' 'torchvision==0.26.*'
	touch $@

test-oldest: $(OLDEST)/.installed ## the ops, model, step and export tests and the short GPU tier on torch 2.11
	$(OLDEST)/bin/python -m pytest $(PARALLEL) -m 'not gpu' \
		tests/ops tests/models tests/weights/test_export.py tests/training/test_step.py $(ARGS) $(OR_NONE_CHOSEN)
	$(OLDEST)/bin/python -m tests.gpu $(PARALLEL) -m 'gpu and not slow' $(ARGS) $(OR_NONE_CHOSEN)

bench: $(READY) ## time against the baselines: DATA=JPEG_FOLDER ARGS='train step profile eval loader'
	$(BIN)/python scripts/benchmark.py $(ARGS) $${DATA:+"--photos=$$DATA"}
