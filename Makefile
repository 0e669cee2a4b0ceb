PYTHON ?= python3
PORT ?= 9092
SEEDS ?= 200
SEED ?= 1
ACTIONS ?= 200
WORKERS ?= 4
BIN := .venv/bin
READY := .venv/ready
SPARK := build/spark-4.2.0
# Or each of the many processes that tests and benchmarks start would compile the source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo demo-kafka demo-live test test-long test-mariadb test-versions test-spark test-kafka-cluster quick prepare kernels lint generated scenarios-kafka chaos fuzz bench kafka constraints clean

demo: $(READY)
	@$(BIN)/python -m testbed.demos.one_run

demo-kafka: $(READY)
	@$(BIN)/python -m testbed.demos.one_run --kafka

demo-live: $(READY)
	@exec $(BIN)/python -m testbed.demos.live $(ARGS)

# More workers than cores, since many tests wait for a server. tests/conftest.py orders the files.
test: prepare
	$(BIN)/pytest --numprocesses=$(WORKERS) --dist=loadfile --no-loadscope-reorder -m "not long"

test-long: kernels
	$(BIN)/pytest --numprocesses=2 --dist=loadfile -m long $(ARGS)

test-mariadb: kernels
	$(BIN)/pytest tests/connectors/mariadb $(ARGS)

test-versions: kernels
	$(BIN)/pytest --numprocesses=2 tests/versions $(ARGS)

# Spark gets an environment of its own. The tests build our jar, and fetch those of Delta Lake and S3, and a JDK.
test-spark: $(READY) $(SPARK)/ready
	SPARK_PYTHON=$(abspath $(SPARK))/bin/python $(BIN)/pytest tests/spark $(ARGS)

$(SPARK)/ready:
	$(PYTHON) -m venv $(SPARK)
	$(SPARK)/bin/pip install --quiet --disable-pip-version-check pyspark==4.2.0
	@touch $@

test-kafka-cluster: $(READY)
	$(BIN)/pytest tests/pipeline/transport/cluster $(ARGS)

quick: prepare
	$(BIN)/pytest --numprocesses=2 --dist=loadfile --no-loadscope-reorder -m "not slow and not long"

prepare: $(READY)
	@$(MAKE) --no-print-directory --jobs=2 lint kernels

# Once, before the tests. Otherwise each worker would compile the same kernels.
kernels: $(READY)
	$(BIN)/python -m tailrace_pipeline.operations.precompile

lint: $(READY)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# SEEDS is a count or a range such as 17-17. ARGS may hold --kafka or --database.
generated: $(READY)
	$(BIN)/python -m testbed.generator --seeds $(SEEDS) $(ARGS)

scenarios-kafka: $(READY)
	ALL_THROUGH_KAFKA=1 $(BIN)/pytest tests/pipeline/capture/test_scenarios.py::test_through_kafka

chaos: $(READY)
	@$(BIN)/python -m testbed.chaos --seed $(SEED) --actions $(ACTIONS) $(ARGS)

fuzz: $(READY)
	@$(BIN)/python -m testbed.fuzz --seed $(SEED) $(ARGS)

bench: $(READY)
	$(BIN)/python -m benchmarks $(ARGS)

kafka: $(READY)
	@exec $(BIN)/python -m testbed.servers.kafka $(PORT)

# Pins the newest versions that pyproject.toml allows.
constraints:
	$(PYTHON) -m venv --clear build/pins
	build/pins/bin/pip install --quiet '.[dev]'
	build/pins/bin/pip freeze --exclude tailrace > constraints.txt

# Also empties the kernels' compile cache.
clean:
	rm -rf build dist
	find . -path ./.venv -prune -o -name __pycache__ -prune -exec rm -rf {} +

$(READY): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Tailrace needs Python 3.11 or newer: make PYTHON=python3.12")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt --editable '.[dev]'
	@touch $@
