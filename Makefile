PYTHON ?= python3
BIN := .venv/bin

INSTALLED_FROM := pyproject.toml constraints.txt $(wildcard dashboard/locale/*/*/*.po)

# Debian's pg_virtualenv runs a throwaway server for the length of one command. Its time zone is not
# UTC, as no result may depend on it.
ON_POSTGRESQL := TEST_DATABASE_URL=postgresql:///postgres pg_virtualenv -t -o max_connections=300 \
	-o fsync=off -o timezone=Asia/Seoul
DIRECT_TESTS := tests/core/test_postgresql.py tests/cli/test_backup.py tests/cli/test_copy_database.py

# Many tests wait for a server, so four workers suit two cores too. Handing out one test at a time
# keeps the slow ones from queueing behind each other.
IN_PARALLEL := --numprocesses 4 --maxschedchunk 1

.PHONY: demo run test lint test-accessibility test-postgresql test-packages soak bench translations

demo: .venv/product
	$(BIN)/tokendeck demo $(ARGS)

run: .venv/product
	$(BIN)/tokendeck serve $(ARGS)

test: .venv/tools lint
	$(BIN)/pytest $(IN_PARALLEL) $(ARGS)

test-accessibility: .venv/tools
	$(BIN)/pytest $(IN_PARALLEL) -m tour $(ARGS)

# --reuse-db skips DROP DATABASE, which the pooled connections would block.
test-postgresql: .venv/tools
	$(ON_POSTGRESQL) $(BIN)/python -m tests.pgbouncer \
		$(BIN)/pytest $(IN_PARALLEL) --reuse-db -m postgresql $(ARGS)
	$(ON_POSTGRESQL) $(BIN)/pytest $(IN_PARALLEL) -m direct_connection $(DIRECT_TESTS)

test-packages: .venv/tools
	$(BIN)/pytest -m packages $(ARGS)

soak: .venv/tools
	SOAK=1 $(BIN)/pytest tests/faults tests/rotation tests/traffic/ingest/test_cardinality.py \
		tests/traffic/ingest/test_run_sync.py tests/runtime/test_reload.py \
		-m '' --timeout 1800 --capture no $(ARGS)
	SOAK=1 $(ON_POSTGRESQL) $(BIN)/pytest tests/faults -m postgresql --timeout 1800 --capture no $(ARGS)

bench: .venv/tools
	$(BIN)/python -m bench.gateway
	$(BIN)/python -m bench.viewers
	$(BIN)/python -m bench.pages

translations: .venv/tools
	TOKENDECK_DATA_DIR=.venv/data $(BIN)/tokendeck makemessages --locale pt_BR --locale ko \
		--no-location --no-obsolete --no-wrap --ignore tests --ignore bench

lint: .venv/tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/product: $(INSTALLED_FROM) | $(BIN)/pip
	@echo 'Installing Tokendeck into .venv, which can take a minute…'
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	touch $@

.venv/tools: $(INSTALLED_FROM) | $(BIN)/pip
	@echo 'Installing Tokendeck and its checks into .venv, which can take a few minutes…'
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@ .venv/product
