PYTHON ?= python3
BIN := .venv/bin
INSTALL := pip install --quiet --disable-pip-version-check
PIP := $(BIN)/$(INSTALL)
PYTEST := $(BIN)/python -m pytest
GPU_VENV := .cache/gpu-venv
GPU_PYTHON ?= $(GPU_VENV)/bin/python
LIGHT_VENV := .cache/light-venv
QUICK := -q -m "not slow and not sglang"
CONFORMANCE := tests/conformance tests/parity tests/thinker/engines tests/models/test_deepseek_vl2.py \
	tests/preprocessor/api/realtime/test_endings.py
APART := $(addprefix --ignore=,tests/e2e tests/clients tests/playground $(CONFORMANCE))
export PATH := $(CURDIR)/.cache/tools/bin:$(PATH)
TWO_WORKERS := --numprocesses=2 --dist=loadgroup

.PHONY: help demo install test conformance clients playground quick light tools lint format \
	e2e e2e-thorough e2e-fleet e2e-sglang soak images chart bench bench-operator gpu-check tiny-models generate lock

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## /{printf "  %-14s %s\n", $$1, $$2}' $(MAKEFILE_LIST)

demo: .venv/.demo ## Ask a real model about a real photo, on the CPU
	@$(BIN)/python scripts/demo.py

install: .venv/.development ## Install the whole development environment into .venv

test: install tools ## Run the tests that need no cluster, less the conformance suite
	OMP_NUM_THREADS=1 $(PYTEST) $(APART) $(TWO_WORKERS) $(ARGS)

conformance: install ## Check the engines and every model family against their references, and SmolVLM2 on real weights
	OMP_NUM_THREADS=1 $(PYTEST) $(CONFORMANCE) $(TWO_WORKERS) $(ARGS)

clients: install tools ## Drive the real client libraries against a local server
	$(PYTEST) tests/clients $(ARGS)

playground: install ## Try the playground in Chromium, which must be on PATH
	$(PYTEST) tests/playground $(ARGS)

quick: install tools ## Run the tests that load no model
	$(PYTEST) $(filter-out %/engines,$(APART)) $(QUICK) $(ARGS)

light: $(LIGHT_VENV)/.installed tools ## Run the operator's and the preprocessor's quick tests, with no torch
	$(LIGHT_VENV)/bin/python -m pytest tests/operator tests/preprocessor tests/pod tests/protocol $(QUICK) $(ARGS)

tools: ## Fetch etcd, Helm and the other programs that tests run, where that is possible
	@scripts/install-tools || true

lint: install ## Check style, types and the direction of imports
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: install ## Fix what lint can fix by itself
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

e2e: install tools ## Build the images and test on the cluster that KUBECONFIG names
	$(PYTEST) tests/e2e --ignore tests/e2e/fleet -m "not sglang and not thorough and not soak" $(ARGS)

e2e-thorough: install tools ## Run the slower scenarios on that cluster
	$(PYTEST) tests/e2e -m thorough $(ARGS)

e2e-fleet: install tools ## Run canaries, a Gateway, node drains, an upgrade, calls and adapters on that cluster
	$(PYTEST) tests/e2e/fleet $(ARGS)

e2e-sglang: install tools ## Run the GPU image's recipe and real SGLang on that cluster
	$(PYTEST) tests/e2e -m sglang $(ARGS)

soak: install tools ## Run thirty minutes of traffic and failures on that cluster
	$(PYTEST) tests/e2e -m soak --capture=no $(ARGS)

images: ## Build the images (REGISTRY, TAG; see docs/guides/images.md)
	images/build $(ARGS)

chart: ## Package the chart into dist, with REGISTRY as its default registry
	scripts/package-chart

bench: install ## Measure against the peers, and rewrite docs/reference/performance.md
	$(BIN)/python -m benchmarks $(ARGS)

bench-operator: install tools ## Measure the operator with 500 pipelines, on a control plane of its own
	$(BIN)/python -m benchmarks.operator_scale

gpu-check: $(if $(filter $(GPU_VENV)/%,$(GPU_PYTHON)),$(GPU_VENV)/.installed) ## Check and measure the real Qwen3-Omni on a GPU, and print a report
	@$(GPU_PYTHON) -m benchmarks.serving.gpu_check $(ARGS)

tiny-models: install ## Write a seeded tiny checkpoint of each family to .cache/tiny
	$(BIN)/python -m testbed.tiny

generate: install ## Rewrite the CRD, the dashboards, the generated docs and the snapshots
	$(BIN)/python -m omnipipe_operator.generate
	$(BIN)/python -m monitoring
	$(BIN)/python -m scripts.settings_page
	$(BIN)/python -m scripts.which_gpu_page
	$(BIN)/python -m tests.surface.snapshots

lock: install ## Pin the development environment and the images, under SGLang's own pins
	images/lock $(ARGS)

$(BIN)/pip:
	$(PYTHON) -m venv .venv

$(LIGHT_VENV)/.installed: pyproject.toml requirements/constraints.txt requirements/testing.txt
	$(PYTHON) -m venv $(LIGHT_VENV)
	$(LIGHT_VENV)/bin/$(INSTALL) --constraint requirements/constraints.txt \
		--requirement requirements/testing.txt --editable '.[preprocessor,operator]'
	@touch $@

# An environment of its own, since the SGLang in .venv has no CUDA kernels.
$(GPU_VENV)/.installed: pyproject.toml benchmarks/serving/requirements.txt
	@nvidia-smi --list-gpus || { echo "gpu-check needs an NVIDIA GPU and its driver." >&2; exit 1; }
	@echo "Installing SGLang and its CUDA kernels into $(GPU_VENV)."
	$(PYTHON) -m venv $(GPU_VENV)
	$(GPU_VENV)/bin/$(INSTALL) --editable '.[serve,sglang]' --requirement benchmarks/serving/requirements.txt
	@touch $@

# The same torch as the CPU image, unless the environment has one already.
.venv/.demo: pyproject.toml | $(BIN)/pip
	@echo "Installing into .venv; the first time takes a few minutes."
	$(BIN)/pip show --quiet torch 2>/dev/null || $(PIP) torch==2.13.0
	$(PIP) --editable '.[serve]' scikit-image
	@touch $@

.venv/.development: pyproject.toml $(wildcard requirements/*.txt) | $(BIN)/pip
	@echo "Installing into .venv; the first time takes a few minutes and 7 GB."
	$(PIP) --no-warn-conflicts --constraint requirements/constraints.txt \
		--requirement requirements/torch.txt --requirement requirements/development.txt \
		--editable '.[serve,operator]'
	$(PIP) --constraint requirements/constraints.txt --no-deps sglang
	@touch $@ .venv/.demo
