PYTHON ?= python3
BIN := .venv/bin

.PHONY: chat test test-postgres test-integration test-wheel lint bench bench-fleet constraints

chat: .venv/chat.installed
	@$(BIN)/agentloop chat

test: .venv/test.installed
	$(BIN)/python -m pytest --numprocesses 3 --dist worksteal

test-postgres: .venv/test.installed
	$(BIN)/python -m pytest --numprocesses 3 --dist worksteal --store postgres

test-integration: .venv/test.installed build/synapse/installed build/mcp-time/installed
	$(BIN)/python -m pytest --numprocesses 3 --dist loadfile --integration

test-wheel:
	PYTHON=$(PYTHON) .ci/wheel

lint: .venv/test.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mypy tests/typed_output.py
	$(BIN)/lint-imports --no-logo

# Each benchmark runs even if an earlier one misses its figure.
bench: .venv/test.installed build/synapse/installed build/nanobot/bin/nanobot build/openai-agents/installed build/pydantic-ai/installed
	@test -d "$(DATA)" || { echo "Name the folder of public data: make bench DATA=... (see docs/performance.md)"; exit 2; }
	@status=0; for each in "compare build/nanobot" "libraries build/openai-agents build/pydantic-ai" growth providers \
	  resume tracing load kills "long_sessions $(DATA)" "gate $(DATA)" "store_size $(DATA)" "recall $(DATA) --latency"; \
	do echo "\n# $$each"; $(BIN)/python -m benchmarks.$$each || status=1; done; exit $$status

bench-fleet: .venv/test.installed
	$(BIN)/python -m benchmarks.fleet

build/nanobot/bin/nanobot:
	$(PYTHON) -m venv build/nanobot
	build/nanobot/bin/python -m pip install --quiet nanobot-ai==0.3.5 aiohttp

# The commands of the recipe in the docs, with build as the home folder.
build/mcp-time/installed: docs/mcp.md
	awk '/^```$$/ && on {exit} on {gsub("~", "build"); print} /^```sh$$/ {on = 1}' $< | sh -e && touch $@

build/synapse/installed:
	$(PYTHON) -m venv $(@D) && $(@D)/bin/python -m pip install --quiet matrix-synapse==1.163.2 && touch $@

build/openai-agents/installed:
	$(PYTHON) -m venv $(@D) && $(@D)/bin/python -m pip install --quiet openai-agents==0.30.0 && touch $@

build/pydantic-ai/installed:
	$(PYTHON) -m venv $(@D) && $(@D)/bin/python -m pip install --quiet 'pydantic-ai-slim[openai]==2.84.0' && touch $@

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "agentloop needs Python 3.11 or later. Name one: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv

.venv/chat.installed: pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing agentloop in .venv. This takes a minute or two, once."
	@$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[local]'
	@touch $@

.venv/test.installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[all,dev]'
	@touch $@ .venv/chat.installed

# Pins the newest versions that pyproject.toml allows.
constraints:
	rm -rf build/pins && $(PYTHON) -m venv build/pins
	build/pins/bin/python -m pip install --quiet --no-compile '.[all,dev]'
	build/pins/bin/python -m pip list --format=freeze --exclude agentloop-runtime --exclude pip --exclude setuptools > constraints.txt
