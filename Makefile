PYTHON ?= python3
BIN := .venv/bin
RUN_DIR ?= runs/demo-$(shell date +%Y%m%d-%H%M%S)

.PHONY: demo test lint docs benchmark

demo: .venv/.recipes
	$(BIN)/python sota-implementations/grpo/grpo.py run_dir=$(RUN_DIR)
	@echo 'These commands are in .venv. Put them on your PATH with: . .venv/bin/activate'

test: .venv/.dev
	@command -v chromium >/dev/null || $(BIN)/playwright install chromium \
		|| echo 'Chromium could not be installed, so the browser tests are skipped.'
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/.dev
	$(BIN)/sphinx-build --quiet --fail-on-warning --builder doctest docs docs/_build/doctest
	$(BIN)/sphinx-build --quiet --fail-on-warning --builder html docs docs/_build/html

benchmark: .venv/.benchmark
	$(BIN)/python benchmarks/logger.py
	$(BIN)/python benchmarks/distributed.py
	$(BIN)/python benchmarks/overhead.py
	$(BIN)/python benchmarks/recording.py
	$(BIN)/python benchmarks/importers.py
	$(BIN)/python benchmarks/doctor.py
	$(BIN)/python benchmarks/induced_failures.py
	$(BIN)/python benchmarks/dashboard.py
	$(BIN)/python benchmarks/dashboard_soak.py
	$(BIN)/python benchmarks/profiles.py
	$(BIN)/python benchmarks/profile_memory.py
	$(BIN)/python benchmarks/montage.py
	$(BIN)/python benchmarks/scale.py
	$(BIN)/python benchmarks/scale.py --soak 10

# Installs the extra that the target is named after.
.venv/.recipes .venv/.benchmark .venv/.dev: .venv/.%: pyproject.toml constraints.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[$*]'
	touch $@
