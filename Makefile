PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/pip install --quiet
SMALL := build/small
RUN := runs/payments
SYSTEM := $(shell uname -s)-$(shell uname -m)
# The systems that pymetis has a wheel for.
HAS_METIS := $(filter Linux-x86_64 Darwin-%,$(SYSTEM))
# NVIDIA's wheel has the Triton server, for Linux on x86-64 only.
HAS_TRITON := $(filter Linux-x86_64,$(SYSTEM))

.PHONY: install demo test test-small lint

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(PIP) --constraint constraints.txt torch==2.13.0
	$(PIP) --constraint constraints.txt --editable '.[cpu,triton,ray,mlflow,dev]'
	$(if $(HAS_METIS),$(PIP) --constraint constraints.txt pymetis)
	$(if $(HAS_TRITON),$(PIP) --no-deps nvidia-pytriton==0.7.0)
	touch $@

# A synthetic table of payments: train, replay, time it beside the trees, and query Triton.
demo: install
	mkdir -p runs
	$(BIN)/python -m rkd.data.datasets.payments runs/payments.csv --known-at
	$(BIN)/rkd distill --data runs/payments.csv --out $(RUN) --overwrite \
		--label-column fraud --link card --link merchant --time-column time --label-time known_at
	$(BIN)/rkd replay $(RUN) runs/payments.csv --out runs/answers.csv
	$(BIN)/rkd bench $(RUN) --batch 1 256
	$(if $(HAS_TRITON),$(BIN)/rkd bench $(RUN) --serve --seconds 0.5)

test: install
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile

# The install of a service that only predicts, in an environment of its own.
test-small:
	rm -rf $(SMALL) build/lib
	$(PYTHON) -m venv $(SMALL)
	$(SMALL)/bin/pip install --quiet --no-compile --constraint constraints.txt .
	$(SMALL)/bin/python tests/small_install.py
	$(SMALL)/bin/pip install --quiet --no-compile --constraint constraints.txt '.[tables]'
	$(SMALL)/bin/python tests/small_install.py tables

# The checkers see the folders as they are installed: inside rkd.
lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf build/lint && mkdir -p build/lint && cp -R rkd build/lint
	cp -R teachers export serving bench build/lint/rkd
	cd build/lint && ../../$(BIN)/mypy --config-file ../../pyproject.toml --cache-dir ../mypy rkd
	cd build/lint && ../../$(BIN)/lint-imports ../../pyproject.toml --no-cache
