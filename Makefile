PYTHON ?= python3
MODEL ?= googlenet
BIN := .venv/bin
READY := .venv/.installed
OLDEST := .venv-oldest
# Paths reach the commands through the environment, so spaces and quotes in them are safe.
export DATA CHECKPOINT

.PHONY: help demo train eval test test-gpu test-oldest lint bench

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

lint: $(READY) ## check style and types
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

test: lint ## lint, then run the tests that need no GPU
	$(BIN)/python -m pytest -n auto --maxprocesses 4 --dist worksteal -m 'not gpu' $(ARGS)

test-gpu: $(READY) ## check every GPU path: kernels, graphs, decoding, and DDP over NCCL
	$(BIN)/python -c 'import torch; assert torch.cuda.is_available(), "no CUDA device"'
	$(BIN)/python -m pytest -m gpu $(ARGS)

$(OLDEST)/.installed: pyproject.toml
	$(PYTHON) -m venv $(OLDEST)
	$(OLDEST)/bin/python -m pip install --editable '.[dev]' 'torch==2.11.*' 'torchvision==0.26.*'
	touch $@

test-oldest: $(OLDEST)/.installed ## run the ops, model, step and export tests on torch 2.11
	$(OLDEST)/bin/python -m pytest -n auto --maxprocesses 4 --dist worksteal -m 'not gpu' \
		tests/ops tests/models tests/weights/test_export.py tests/training/test_step.py $(ARGS)

bench: $(READY) ## time against the baselines: DATA=JPEG_FOLDER ARGS='train step profile eval loader'
	$(BIN)/python scripts/benchmark.py $(ARGS) $${DATA:+"--photos=$$DATA"}
