PYTHON ?= python3
BIN := .venv/bin
DATA := datasets/sm_90
ROCM_PATH ?= /opt/rocm
AITER_PATH ?= ../aiter
PYTEST := OMP_NUM_THREADS=1 PYTHONDONTWRITEBYTECODE= $(BIN)/pytest -n 2 --dist worksteal
OTHER_VERSIONS := .venv/.installed-triton-3.6 .venv/.installed-torch-2.11 .venv/.installed-engines

.PHONY: demo test test-all test-slow other-versions lint docs models moe-models amd-models

# On a part of the bundled data, the H200's GEMMs, and with fewer trees than the shipped models have.
demo: .venv/.installed
	$(BIN)/predictor train $(DATA)/h200-gemm.parquet --quick --out out/demo.model
	$(BIN)/predictor predict --device h200 --model out/demo.model --m 32 --n 4096 --k 4096 --trans-b --top 3
	$(BIN)/predictor evaluate $(DATA)/h200-gemm.parquet --quick --out out/demo

test: .venv/.installed-test .venv/.installed-triton
	$(PYTEST) -m "not slow"

test-all: test test-slow

test-slow: .venv/.installed-test .venv/.installed-triton .venv/.installed-test-all other-versions
	$(PYTEST) -m slow

other-versions: $(OTHER_VERSIONS)

lint: .venv/.installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: .venv/.installed-test .venv/.installed-triton
	$(BIN)/python docs/make_api.py > docs/api.md

# H100 and H200 share a model for each op, which is more accurate on both than a model each.
models: .venv/.installed
	for op in gemm conv2d; do \
	  classic=$$(ls $(DATA)/h?00-$$op*.parquet | grep -v repeat) tma=$$(ls $(DATA)/h?00-tma-$$op.parquet); \
	  $(BIN)/predictor train $$classic --out models/sm_90/triton-$$op.model && \
	  $(BIN)/predictor train $$tma --out models/sm_90/triton-tma-$$op.model && \
	  $(BIN)/predictor train $$classic $$tma --kernel auto --out models/sm_90/auto-$$op.model || exit; \
	done
	$(BIN)/predictor train $(DATA)/h100-inductor-gemm.parquet --out models/sm_90/inductor-gemm.model
	$(BIN)/predictor train $(DATA)/h?00-inductor-conv.parquet --out models/sm_90/inductor-conv-conv2d.model
	$(BIN)/predictor train $(DATA)/h200-any-triton.parquet --out models/sm_90/any-triton-custom.model
	$(BIN)/predictor train $(DATA)/h?00-moe*.parquet --out models/sm_90/moe-custom-timings.model

# The H800 (or L20Y), H100 PCIe and H200 NVL have few files. Without those, they borrow our timings, which on an H200
# do better than its own winners.
moe-models: .venv/.installed-engines
	mkdir -p out && cp -r .venv/engines out
	for name in H800 L20Y H100_PCIe H200_NVL; do find out/engines -name "*NVIDIA_$$name*" -delete; done
	for arch in sm_80 sm_89 sm_90 sm_100 sm_120 sm_121 gfx942 gfx950 gfx1201; do \
	  $(BIN)/predictor import moe out/engines --device $$arch --out out/moe-$$arch.parquet && \
	  $(BIN)/predictor train out/moe-$$arch.parquet --quick --out models/$$arch/moe-custom-winners.model || exit; \
	done

amd-models: .venv/.installed
	for arch in gfx1200 gfx1201; do for dtype in fp8 f16; do \
	  $(BIN)/predictor import hipblaslt $(ROCM_PATH)/lib/hipblaslt/library --device $$arch --dtype $$dtype \
	    --out out/$$arch-$$dtype.parquet && \
	  $(BIN)/predictor train out/$$arch-$$dtype.parquet --out models/$$arch/hipblaslt-gemm-$$dtype.model || exit; \
	done; done
	for direction in forward backward_data backward_weights; do \
	  $(BIN)/predictor import miopen $(ROCM_PATH)/share/miopen/db --device mi300x --direction $$direction \
	    --out out/miopen-$$direction.parquet && \
	  $(BIN)/predictor train out/miopen-$$direction.parquet --out models/gfx942/miopen-conv2d-$$direction.model || exit; \
	done
	for arch in gfx942 gfx950 gfx1201; do \
	  $(BIN)/predictor import aiter $(AITER_PATH) --device $$arch --out out/aiter-$$arch.parquet && \
	  $(BIN)/predictor train out/aiter-$$arch.parquet --out models/$$arch/triton-gemm.model || exit; \
	done

# Installing compiles the scorer's loops, so a change to them installs again.
.venv/.installed: pyproject.toml setup.py predictor/model/loops.pyx predictor/model/vectors.h
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet 'pip>=25.1'
	$(BIN)/pip install --quiet --editable .
	touch $@

# After PyTorch, which may pin another.
.venv/.installed-triton: .venv/.installed-test

# The oldest Triton that we support, which the bundled timings were made with. Tests put it first on the path.
.venv/.installed-triton-3.6: | .venv/.installed
	$(BIN)/pip install --quiet --no-deps --upgrade --target .venv/triton-3.6 triton==3.6.0
	touch $@

# And the oldest PyTorch. Its own Triton goes, so that a test can choose between the two that we have.
.venv/.installed-torch-2.11: | .venv/.installed
	$(BIN)/pip install --quiet --no-compile --upgrade --target .venv/torch-2.11 torch==2.11.0
	rm -r .venv/torch-2.11/triton*
	touch $@

# Of vLLM and SGLang, only the few files that load and run an MoE config, and the configs that they ship.
.venv/.installed-engines: | .venv/.installed
	$(BIN)/pip download --quiet --no-deps --only-binary :all: --python-version 3.12 --dest .venv/wheels \
	  --platform manylinux_2_28_x86_64 --platform manylinux_2_34_x86_64 vllm==0.36.0 sglang==1.0.1
	$(BIN)/python datasets/moe/engines.py .venv/engines .venv/wheels/*.whl
	rm -r .venv/wheels
	touch $@

# A dependency group of pyproject.toml. It gets no bytecode: the tests write what they need of it, which is far less.
.venv/.installed-%: pyproject.toml | .venv/.installed
	$(BIN)/pip install --quiet --no-compile --group $*
	touch $@
