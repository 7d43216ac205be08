PYTHON ?= python3
BIN := .venv/bin
INSTALLED_FOR_TEST := .venv/installed-for-test
INSTALLED := .venv/installed
PYTEST := $(BIN)/pytest -q
PLAIN_TIERS := test-long test-cli test-features test-docs test-demo test-install test-faults test-upgrade test-shards
TIERS := $(PLAIN_TIERS) test-chaos test-flower test-compat test-brokers test-versions test-bench

# Without its cache of bytecode, each worker that a test starts would compile the package anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo live test lint chaos bench redis $(TIERS) test-slow

demo: $(INSTALLED) redis
	@$(BIN)/python -m workers.demo

live: $(INSTALLED) redis
	@$(BIN)/python -m workers.demo.live

test: $(INSTALLED_FOR_TEST) redis
	$(PYTEST) -n 3 --dist worksteal

lint: $(INSTALLED)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	@scripts/need luacheck lua-check luacheck
	luacheck --quiet throttle/store/lua

test-slow: $(TIERS)

AT_ONCE := 3
# These mostly wait for leases and timeouts.
test-faults: AT_ONCE := 5
$(PLAIN_TIERS): test-%: $(INSTALLED) redis
	$(PYTEST) -n $(AT_ONCE) tests/$*

# One at a time, since its leases are short.
test-chaos: $(INSTALLED) redis
	$(PYTEST) tests/chaos

test-flower: $(INSTALLED) redis
	@scripts/need chromium,chromium-browser chromium '--cask chromium'
	@scripts/need prometheus prometheus prometheus
	@scripts/need rabbitmq-server rabbitmq-server rabbitmq
	$(PYTEST) -n 2 --dist loadfile tests/flower

test-compat: $(INSTALLED) redis
	$(PYTEST) -n 3 --dist loadfile tests/compat

test-brokers: $(INSTALLED) redis
	@scripts/need rabbitmq-server rabbitmq-server rabbitmq
	$(PYTEST) -n 2 --dist loadfile tests/brokers

test-versions: $(INSTALLED) redis
	scripts/test-versions

test-bench: BENCH := --quick --at-once 3
bench test-bench: $(INSTALLED) redis
	@scripts/need nginx,/usr/sbin/nginx nginx-light nginx
	@scripts/need 'initdb,/usr/lib/postgresql/*/bin/initdb' postgresql postgresql
	$(BIN)/python -m benchmarks $(BENCH)

chaos: $(INSTALLED) redis
	$(BIN)/python -m tests.chaos

redis:
	@scripts/need redis-server,valkey-server redis-server redis

$(INSTALLED_FOR_TEST): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet 'pip>=25.1'
	$(BIN)/pip install --quiet --editable '.[flower]' --group test
	touch $@

$(INSTALLED): $(INSTALLED_FOR_TEST)
	$(BIN)/pip install --quiet --no-compile --editable '.[flower]' $(addprefix --group ,test test-slow lint bench brokers)
	@# Its upper bound would keep the newest Celery out.
	$(BIN)/pip install --quiet --no-deps celery-batches
	touch $@
