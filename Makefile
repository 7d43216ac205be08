PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed
PYTEST := $(BIN)/pytest -q

.PHONY: demo live test lint redis

demo: $(INSTALLED) redis  ## The same burst unthrottled and through two rules
	@$(BIN)/python -m workers.demo

live: $(INSTALLED) redis  ## The example with periodic bursts, and Flower
	@$(BIN)/python -m workers.demo.live

test: $(INSTALLED) redis  ## The quick tier, on real Redis and real workers
	$(PYTEST) -n 4

lint: $(INSTALLED)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

redis:
	@scripts/need redis-server,valkey-server redis-server redis

$(INSTALLED): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet 'pip>=25.1'
	$(BIN)/pip install --quiet --editable '.[flower]' --group test --group lint
	touch $@
