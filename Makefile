# Needs only Python 3.11 or later and make. All else goes into .tools/ and .venv/.
ifdef PYTHON
export UV_PYTHON := $(PYTHON)
endif
PYTHON ?= python3
UV := $(or $(shell command -v uv 2>/dev/null),.tools/uv/bin/uv)
BIN := .venv/bin
TASK ?= How many files are in this folder?
EXTRAS ?= local
LOCKED := $(UV) export --quiet --frozen --no-dev --no-emit-project --no-hashes
INSTALL_PYTHONS ?= /usr/bin/python3 .tools/python3.15/bin/python

.PHONY: help run install demo test test-slow test-install lint format verify bench release-check snapshots clean setup setup-dev

help: ## List these targets
	@grep -E '^[a-z%-]+:.*## ' Makefile | sed -E 's/:.*## /\t/' | expand -t 15

run: export HOSTD_TASK = $(TASK)
run: setup ## Have a real model answer TASK in this folder
	@$(BIN)/hostd run "$$HOSTD_TASK"

install: $(UV) ## Put hostd on PATH, or upgrade it, with EXTRAS (local, codex, desktop, fleet, telemetry)
	@mkdir -p .tools && $(LOCKED) --output-file .tools/locked.txt
	@# A second `uv tool install` would remove the plugins that were installed beside hostd.
	@python="$$($(UV) tool dir)/hostd/bin/python"; bin="$$($(UV) tool dir --bin)"; \
	if [ -x "$$python" ] && [ -x "$$bin/hostd" ]; \
	then set -- pip install --python "$$python"; else set -- tool install; fi; \
	$(UV) "$$@" --compile-bytecode --reinstall-package hostd --constraints .tools/locked.txt . || exit; \
	for extra in $$(echo '$(EXTRAS)' | tr , ' '); do \
		$(LOCKED) --extra "$$extra" --output-file .tools/locked.txt && \
		$(UV) pip install --python "$$python" --compile-bytecode --requirements .tools/locked.txt || \
		missing="$$missing $$extra"; \
	done; \
	echo "hostd is installed, on $$("$$python" -V)."; \
	[ -z "$$missing" ] || echo "These extras could not be installed (the cause is above):$$missing"; \
	command -v hostd >/dev/null || echo "To finish, run: export PATH=\"$$bin:\$$PATH\""

demo: setup ## Play a whole job offline, with a scripted model
	@$(BIN)/python -m verify.demo

test: setup-dev ## Run the tests
	$(BIN)/pytest -q -n 3 --dist loadfile

test-slow: setup-dev node_modules ## Run the tests that `make test` leaves out
	$(BIN)/pytest -q -n 3 --dist loadfile -m slow

test-install: setup-dev node_modules $(INSTALL_PYTHONS) ## Install hostd as users do, on each of INSTALL_PYTHONS, and use it
	INSTALL_PYTHONS='$(INSTALL_PYTHONS)' $(BIN)/pytest -q -n 2 --dist loadgroup -m install tests/install

lint: setup-dev node_modules ## Check style, types, imports and dependencies (Studio's front end takes Node)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo
	$(BIN)/deptry hostd runtime_bridge plugins
	npm run --silent check

format: setup-dev node_modules ## Mend style
	$(BIN)/ruff check --fix
	$(BIN)/ruff format
	npm run --silent format

verify: setup-dev ## Run the acceptance suites that cost no tokens; reports go to .artifacts/
	$(BIN)/pytest verify $(ARGS)

verify-%: setup-dev ## Run one of them, as in verify-lifecycle ARGS="--size 0.1"
	$(BIN)/pytest $(or $(wildcard verify/test_$*.py),verify/$*) $(ARGS)

verify-workloads: .tools/workloads

verify verify-guard: .tools/agents .tools/forge

verify verify-screens: node_modules

bench: setup-dev .tools/agents .tools/claude-code ## Time hostd beside Codex, Claude Code, opencode and dsh; ROWS picks some rows
	@$(BIN)/python -m verify.bench $(ROWS) $(ARGS)

release-check: setup-dev ## Build HEAD, scan it, and install it as a user would
	$(BIN)/pytest verify/release $(ARGS)

snapshots: setup-dev ## Regenerate the clients, and write the public API to tests/api/
	$(BIN)/python -m verify.release.clients
	$(BIN)/python -m verify.release.api tests/api

clean: ## Remove all that make has made
	rm -rf .venv .tools .artifacts dist node_modules

setup: $(UV)
	@test -x $(BIN)/hostd || echo "Installing hostd into .venv ..."
	@$(UV) sync --quiet --frozen --inexact --no-dev --extra local || { \
		echo "The extra local could not be installed, so hostd needs a model of yours."; \
		$(UV) sync --quiet --frozen --inexact --no-dev; }

setup-dev: $(UV)
	@test -x $(BIN)/pytest || echo "Installing hostd and its development tools into .venv ..."
	@$(UV) sync --quiet --frozen --inexact --all-extras --no-extra desktop

node_modules: package-lock.json
	@command -v npm >/dev/null || { echo "Checking Studio's front end takes Node: sudo apt install npm"; exit 1; }
	@npm ci --silent --no-audit --no-fund && touch $@

.tools/forge:
	-@micromamba create --quiet --yes --prefix "$(CURDIR)/$@" --override-channels -c conda-forge \
		gitea=1.25 gh openssh 'nodejs>=24' >/dev/null

.tools/claude-code:
	-@npm install --silent --no-audit --no-fund --ignore-scripts --prefix $@ @anthropic-ai/claude-code@2.1.358

# Not those on PATH, which may lie in a home that the suite's ordinary user cannot read.
.tools/workloads:
	@command -v micromamba >/dev/null || { echo "The workloads' toolchains take micromamba."; exit 1; }
	@command -v gcc >/dev/null && command -v chromium >/dev/null || { \
		as_root=$$([ "$$(id -u)" = 0 ] || echo sudo); $$as_root apt-get update -qq && \
		$$as_root apt-get install -y -qq --no-install-recommends gcc libc6-dev chromium >/dev/null; }
	@micromamba create --quiet --yes --prefix "$(CURDIR)/$@" --override-channels -c conda-forge \
		rust go-nocgo openjdk git-lfs nodejs pnpm uv >/dev/null

# Claude Code, opencode and Gemini CLI. Only opencode needs its install script, which makes a link.
.tools/agents:
	-@micromamba create --quiet --yes --prefix "$(CURDIR)/.tools/node" --override-channels -c conda-forge nodejs=22 >/dev/null \
		&& export PATH="$(CURDIR)/.tools/node/bin:$$PATH" \
		&& npm install --silent --no-audit --no-fund --ignore-scripts --prefix $@ \
			@agentclientprotocol/claude-agent-acp@0.117.1 opencode-ai@1.19.5 @google/gemini-cli@0.72.0 \
		&& npm rebuild --silent --prefix $@ opencode-ai || rm -rf $@

.tools/python%/bin/python:
	@command -v micromamba >/dev/null || { echo "This takes micromamba, or other INSTALL_PYTHONS."; exit 1; }
	@micromamba create --quiet --yes --prefix "$(CURDIR)/.tools/python$*" --override-channels -c conda-forge python=$* >/dev/null

.tools/uv/bin/uv:
	@command -v $(PYTHON) >/dev/null || { echo "hostd needs Python: sudo apt install python3 python3-venv"; exit 1; }
	@$(PYTHON) -m venv .tools/uv || { echo "Python's venv is missing: sudo apt install python3-venv"; exit 1; }
	@.tools/uv/bin/pip install --quiet uv
