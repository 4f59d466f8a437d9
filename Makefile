PYTHON ?= python3
TORCH ?= auto
BIN := .venv/bin
INSTALL = $(PYTHON) install.py --torch $(TORCH)
READY := .venv/.installed
# Only what the lessons need, unless the rest is there already.
LESSONS_READY := $(or $(wildcard $(READY)),.venv/.lessons)

.PHONY: lab test test-gpu test-vllm test-verl test-widgets7 test-lowest test-without-learning check lint install pictures results slides site studies exercises pocket

lab: $(LESSONS_READY)  ## open the course in JupyterLab
	$(BIN)/rlwb lab

test: lint  ## everything, with every lesson and solution
	$(BIN)/mypy
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist worksteal

test-gpu: $(READY)  ## every check that needs a CUDA GPU, and the manual's rows; nothing is downloaded
	export HF_HUB_OFFLINE=1; failed=0; \
	$(BIN)/pytest -q -m gpu -n 4 tests/scale/test_gpu.py tests/training/test_runs.py || failed=1; \
	$(BIN)/python benchmarks/full_size_cells.py --card 16gb || failed=1; \
	$(BIN)/python benchmarks/step_vs_trl.py --case gpu --steps 1 --trl-micro-batches 32 --at-least 2 || failed=1; \
	exit $$failed

# vLLM and verl each pin their own libraries, so each gets an environment of its own.
VLLM := $(if $(RLWB_VLLM_PYTHON),.venv,.venv-gpu)
test-vllm: $(VLLM)/.installed  ## against a real vLLM engine
	$(VLLM)/bin/pytest -m vllm tests/scale/test_vllm.py tests/scale/test_families.py tests/sdpo/test_servers.py

test-verl: .venv-verl/.installed  ## verl reads an export
	.venv-verl/bin/pytest -m verl tests/scale/test_export.py

.venv-gpu/.installed .venv-verl/.installed: .venv-%/.installed: pyproject.toml
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install pytest hypothesis --editable $(if $(filter gpu,$*),'.[gpu]',. verl==0.9.1)
	touch $@

test-widgets7: $(READY)  ## the browser tests under ipywidgets 7.7, which Colab has
	RLWB_WIDGETS=7 OMP_NUM_THREADS=1 $(BIN)/pytest tests/notebooks/test_browser.py

LOWEST ?= .venv-lowest
test-lowest:  ## the lowest versions that pyproject.toml allows, on Python 3.11
	rm -rf $(LOWEST)/lib
	$(INSTALL) --lowest --venv $(LOWEST)
	$(LOWEST)/bin/python -m pip install pytest hypothesis
	$(LOWEST)/bin/rlwb train grpo-market --set lora_rank=8 --set steps=10 --out $$(mktemp -d)
	$(LOWEST)/bin/pytest -q -m "not slow" tests/policy/test_policy.py tests/tasks/test_files.py tests/training/test_runs.py tests/ui tests/rlvr/test_answer.py tests/instructor/test_stored_checks.py
	$(LOWEST)/bin/rlwb run 05 --out $$(mktemp -d)

check: lint  ## the quick subset
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -m "not slow" -n 2 --dist worksteal

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports

test-without-learning: $(READY)  ## every claim about learning fails at learning rate 0
	LOKY_MAX_CPU_COUNT=1 OMP_NUM_THREADS=1 $(BIN)/rlwb run --without-learning --jobs 2 --out executed/without-learning

pictures: $(READY)  ## draw the README's figures from the recorded studies
	$(BIN)/python docs/pictures/draw.py

results: $(READY)  ## run the lessons, and store their results in them
	LOKY_MAX_CPU_COUNT=1 OMP_NUM_THREADS=1 $(BIN)/rlwb store-results --jobs 2

slides: $(READY)  ## a deck for each lesson, in slides/
	$(BIN)/rlwb slides

site: $(READY)  ## run the lessons, and build them into site/
	$(BIN)/rlwb site

studies: $(READY)  ## run the recorded studies again
	$(BIN)/rlwb studies

exercises: $(READY)  ## generate the student notebooks, and their checks' results, from the masters
	$(BIN)/rlwb exercises exercises/solutions exercises
	$(BIN)/rlwb store-checks

pocket: $(READY)  ## pretrain a new pocket model
	$(BIN)/rlwb build-pocket runs/pocket

install: $(READY)

.venv/.lessons: pyproject.toml constraints.txt
	$(INSTALL)
	touch $@

$(READY): pyproject.toml constraints.txt
	$(INSTALL) --dev
	touch $@
