# Each target sets up what it needs. Python 3.11 or later, make and git are enough.
PYTHON ?= python3
BIN := .venv/bin
UV := .venv/uv/bin/uv
SANDBOX := $(BIN)/trainstack sandbox
# The tests of one file share a sandbox, so a file stays with one worker.
IN_PARALLEL := --numprocesses 2 --dist loadfile

.PHONY: up down test long quick lint differential validation schema trainer-2.4 floors newest histories chaos nodes bench recovery args docs goldens recipes usage forecast lora

# Tests and benchmarks never ask GitHub for Pulumi's releases. tests/conftest.py sees to that for plain pytest.
test long quick differential chaos nodes bench recovery goldens: export TRAINSTACK_PULUMI_SOURCE := build

up: .venv/run  ## Start the sandbox, run `pulumi up`, and watch a small model train on two pods
	$(SANDBOX) up stacks/sandbox.yaml --execute
	$(SANDBOX) exec -- pulumi up --stack sandbox --yes --suppress-outputs
	@# Without user namespaces no container runs, and the job would never end.
	@if $(SANDBOX) exec -- sh -c 'test "$$TRAINSTACK_SANDBOX_EXECUTES" = 1'; then \
		$(SANDBOX) exec -- trainstack logs stacks/sandbox.yaml tiny-lm --follow && \
		claim="$$($(SANDBOX) exec -- kubectl get pods -n research -l jobset.sigs.k8s.io/jobset-name=tiny-lm -o 'jsonpath={.items[0]..claimName}')" && \
		checkpoint="$$($(SANDBOX) claims research/$$claim)/checkpoint.pt" && \
		test -f "$$checkpoint" && echo "On this machine, the checkpoint is $$checkpoint"; \
	fi
	$(SANDBOX) exec -- kubectl get pods --all-namespaces --output wide
	$(SANDBOX) exec -- trainstack status stacks/sandbox.yaml

down: .venv/run
	$(SANDBOX) down

test: lint  ## The unit tests and most sandbox tests
	$(BIN)/pytest $(IN_PARALLEL) -m "not long" --durations 20

long: .venv/dev  ## The other sandbox tests: Helm, KAI, other languages, and the longest of the rest
	$(BIN)/pytest $(IN_PARALLEL) -m long

quick: lint  ## Without the sandbox tests
	$(BIN)/pytest $(IN_PARALLEL) -m "not sandbox"

lint: .venv/dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/mypy tools components/trainstack/__init__.py

differential: .venv/dev  ## All generated jobs and scenarios of reclaim against the real schedulers; `test` runs a slice
	TRAINSTACK_FULL=1 $(BIN)/pytest -s $(addprefix tests/sandbox/,test_differential.py test_reclaim_scenarios.py test_batch_jobs.py test_reclaim.py slow_reclaim.py)

validation: .venv/dev  ## Thousands of mutated cluster files against the API server; `test` runs a slice
	TRAINSTACK_FULL=1 $(BIN)/pytest tests/sandbox/test_validation.py -s

schema: .venv/dev  ## Derive kube/schema.json again from the sandbox's API server
	TRAINSTACK_REWRITE_SCHEMA=1 $(BIN)/pytest -q tests/sandbox/test_validation.py -k test_the_schema

trainer-2.4: .venv/dev  ## Generated jobs and an upgrade against the real Trainer 2.4, which it builds first
	$(BIN)/pytest tests/sandbox/slow_trainer_2_4.py -s

# The unit tests, and on the real engine what leans most on Pulumi's SDK.
ON_OTHER_VERSIONS = .venv/$@/bin/pytest -q -m "not sandbox" && .venv/$@/bin/pytest -q \
	$(addprefix tests/sandbox/,test_connection.py test_composition.py test_languages.py::test_yaml)

floors: .venv/uv  ## Those tests on the oldest release of each dependency that pyproject.toml allows
	$(UV) venv --quiet --clear --seed --python $(BIN)/python .venv/$@
	$(UV) pip compile --quiet --python .venv/$@ --resolution lowest-direct --extra aws --extra gcp pyproject.toml > .venv/$@/pins.txt
	$(UV) pip install --quiet --python .venv/$@ --constraints .venv/$@/pins.txt --editable ".[dev]"
	$(ON_OTHER_VERSIONS)

newest: .venv/uv  ## The same on the newest releases, with Pulumi's SDK past its bound. If they pass, raise that
	$(UV) venv --quiet --clear --seed --python $(BIN)/python .venv/$@
	echo pulumi > .venv/$@/overrides.txt
	$(UV) pip install --quiet --python .venv/$@ --upgrade --overrides .venv/$@/overrides.txt --editable ".[dev]"
	$(UV) pip list --quiet --python .venv/$@ | grep ^pulumi
	$(ON_OTHER_VERSIONS)

histories: .venv/dev  ## 10,000 histories of edits, kills and deletions on a made-up cluster; `test` runs a slice
	TRAINSTACK_FULL=1 $(BIN)/pytest tests/histories

chaos: .venv/dev  ## 300 steps of such histories on the real engine, and killed Helm installs; `test` runs a slice
	TRAINSTACK_FULL=1 $(BIN)/pytest tests/sandbox/test_chaos.py tests/sandbox/chaos_helm.py -s

nodes: .venv/dev  ## On real kubelets, with the upstream charts; needs root. ONLY=kueue runs one scheduler's round
	$(BIN)/pytest --numprocesses $(if $(ONLY),0,5) --dist loadgroup --durations 0 --durations-min 5 -k "$(ONLY)" tests/nodes/slow_*.py

usage: .venv/dev  ## GPU-hours under the real Kueue and Volcano, beside an independent watch
	$(BIN)/pytest tests/sandbox/slow_usage.py -s

forecast: .venv/dev  ## 100 seeded queues of timed jobs on the real Kueue, against the start times of `status`
	$(BIN)/pytest tests/sandbox/slow_forecast.py -s

recipes: .venv/dev  ## torchtune, DeepSpeed and Open MPI 5 in the sandbox; `test` runs the other recipes
	$(BIN)/pytest tests/sandbox/slow_recipes.py -s

lora: .venv/dev  ## examples/lora with transformers and peft, as a member runs it; `test` does the same with tiny-lm
	$(BIN)/pytest tests/sandbox/slow_lora.py -s

bench: .venv/dev  ## The ratios of docs/performance.md
	$(BIN)/python benchmarks/offline.py
	$(BIN)/python benchmarks/run.py
	$(BIN)/python benchmarks/engine.py

recovery: .venv/dev  ## 50 healthy runs and 10 silent nodes; then the times to recover, beside a stock runtime's
	$(BIN)/pytest tests/sandbox/slow_recovery.py
	$(BIN)/python benchmarks/recovery.py

args: .venv/run  ## Rewrite the components' argument types, after a change of the cluster file's keys
	$(BIN)/python tools/write_args.py > components/trainstack/args.py

docs: .venv/run  ## Rewrite the reference pages of rules and keys
	$(BIN)/python tools/rules_page.py > docs/rules.md
	$(BIN)/python tools/keys_page.py > docs/keys.md

goldens: .venv/dev  ## Rewrite tests/goldens and the README's comment, after a change that is meant
	TRAINSTACK_REWRITE_GOLDENS=1 $(BIN)/pytest -q tests/test_goldens.py tests/review/test_review.py::test_the_readme_shows_a_real_comment

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/uv: | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --target $@ uv

.venv/run: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable .
	$(BIN)/python -m compileall -q components
	touch $@

# Byte-compiling the cloud SDKs would take minutes.
.venv/dev: .venv/run
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --no-compile --editable ".[dev]"
	touch $@
