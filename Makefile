PYTHON ?= python3
BIN := .venv/bin
UV_VERSION := 0.13.15
# uv trusts only its own certificates unless it is told otherwise, which fails behind a company's proxy.
UV := $(BIN)/uv --quiet --system-certs

.PHONY: setup demo test unit lint crds released constraints e2e e2e-oldest e2e-cgroup2 e2e-llm bench chaos sabotage soak limits

# A target depends on the smallest of these sets of packages that it needs. Nothing is byte-compiled in
# advance, because most of the installed modules are never imported.
CORE := .venv/installed-core
DEMO := .venv/installed-demo
ALL := .venv/installed-all
install = $(UV) pip install --python $(BIN)/python \
	--constraints constraints.txt --build-constraints constraints.txt --editable

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check --no-compile uv==$(UV_VERSION)

$(CORE): pyproject.toml constraints.txt | $(BIN)/uv
	$(install) .
	touch $@

$(DEMO): pyproject.toml constraints.txt | $(BIN)/uv
	$(install) '.[sandbox]'
	touch $(CORE) $@

$(ALL): pyproject.toml constraints.txt | $(BIN)/uv
	$(install) '.[envoy,plot,queues,sandbox,test]'
	touch $(CORE) $(DEMO) $@

setup: $(ALL)

demo: $(DEMO)
	$(BIN)/rheostat demo

test: lint
	$(BIN)/pytest --numprocesses 4 --dist loadgroup

unit: setup
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal -m 'not control_plane'

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

crds: $(CORE)
	$(BIN)/rheostat crds --dir crds
	$(BIN)/rheostat crds --dir charts/rheostat/definitions
	$(BIN)/python -m rheostat.authoring.schemas schemas
	$(BIN)/python -m rheostat.authoring.field_reference docs/fields

# Run this at a release. It adds the release's interfaces and stored formats to tests/released/.
released: setup
	$(BIN)/python -m tests.released

# Resolves every dependency again. Run the tests before you commit the result.
constraints: | $(BIN)/uv
	head -n 1 constraints.txt >.venv/constraints.txt
	$(BIN)/uv --system-certs pip compile --python $(BIN)/python --all-extras --no-annotate --no-header \
		--python-version 3.11.0 pyproject.toml >>.venv/constraints.txt
	mv .venv/constraints.txt constraints.txt

E2E ?= tests/e2e
e2e: setup
	$(BIN)/python -m tests.e2e.harness $(BIN)/pytest $(E2E)

e2e-oldest: setup
	RHEOSTAT_E2E_OLDEST=1 $(BIN)/python -m tests.e2e.harness $(BIN)/pytest -m smoke $(E2E)

# Everything in the emulated guest is slow, so the tests wait longer.
CGROUP2 ?= tests/e2e/test_agent.py tests/e2e/test_cgroup2.py
e2e-cgroup2: setup
	RHEOSTAT_E2E_GUEST=1 RHEOSTAT_TEST_TIMEOUT=240 $(BIN)/python -m tests.e2e.harness \
		$(BIN)/pytest --timeout=900 $(CGROUP2)

# This downloads llama.cpp and a small model, about 500 MB together.
e2e-llm: setup
	$(install) '.[envoy,sandbox,test,test-llm]'
	$(BIN)/pytest --capture=no tests/llm/test_llama_cpp.py

bench: setup
	$(BIN)/python -m benchmarks $(BENCH)

chaos: setup
	$(BIN)/python -m tests.chaos $(CHAOS)

sabotage soak limits: setup
	$(BIN)/python -m tests.chaos.$@
