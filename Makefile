PYTHON ?= python3
export PATH := $(CURDIR)/.venv/bin:$(CURDIR)/.tools/bin:$(PATH)
BIN := .venv/bin
ENV := .venv/installed
PAGE := app/page_build/index.html
# Tests that run no whole training and start no web process or worker.
QUICK_TESTS := tests/test_files.py tests/formats tests/device tests/heads tests/phone/test_vectors.py \
	tests/service/queue tests/service/registry/test_gate.py tests/service/registry/test_release_store.py \
	tests/workers/inference/test_batch_size.py tests/workers/inference/test_head_runner.py \
	tests/training/data tests/training/fit/test_contrastive.py \
	tests/training/auditor/test_attackers.py tests/training/auditor/test_summary.py tests/training/auditor/test_verdict.py

.PHONY: demo test check engines lint chaos bench gpu wheel page lock redis

demo: $(ENV) redis
	@$(MAKE) --no-print-directory page || echo "The phone page could not be built. The rest of the demo runs without it."
	$(BIN)/cutlayer demo $(ARGS)

test: lint redis page
	@scripts/get-program chromium
	@scripts/get-program postgres
	@# The tests that need these two say so when they are skipped.
	@scripts/get-program valkey-server || true
	@scripts/get-program weed || true
	cd js && npm test
	@# Tests start hundreds of processes, and CI does not let Python cache what each compiles.
	$(BIN)/python -m compileall -q cutlayer app workers training
	@# One more process than CI has cores, since many tests wait on timers.
	$(BIN)/pytest --numprocesses 3 --dist loadfile $(ARGS)

check: lint redis
	$(BIN)/pytest --numprocesses 2 --dist loadfile --quiet $(QUICK_TESTS) $(ARGS)

engines: $(ENV) redis page
	$(BIN)/pytest tests/phone/engines.py $(ARGS)

lint: $(ENV)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

chaos: $(ENV) redis
	@scripts/get-program postgres
	$(BIN)/python -m tests.chaos $(ARGS)

bench: $(ENV) redis
	$(BIN)/python -m benchmarks.speed $(ARGS)

gpu: $(ENV) redis
	$(BIN)/pytest tests/workers/inference/test_gpu.py
	$(BIN)/python -m benchmarks.gpu $(ARGS)

wheel: $(ENV) page
	$(BIN)/python -m build

page: $(PAGE)

redis:
	@scripts/get-program redis-server

lock:
	rm -rf .tools/lock && $(PYTHON) -m venv .tools/lock
	.tools/lock/bin/pip install --quiet --editable '.[dev]' $$(grep '^torch==' requirements.lock)
	.tools/lock/bin/pip freeze --all --exclude-editable --exclude pip | sed 's/+cpu$$//' > requirements.lock

$(ENV): setup.cfg requirements.lock
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "cutlayer needs Python 3.11 or later. Name one with PYTHON=.")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint requirements.lock --editable '.[dev]'
	@touch $@

js/node_modules: js/package-lock.json
	@scripts/get-program node
	cd js && npm ci --no-audit --no-fund
	@touch $@

$(PAGE): js/node_modules $(shell find js -type f -not -path 'js/node_modules/*' -not -path 'js/dist/*')
	cd js && npm run build && npm run build:page
