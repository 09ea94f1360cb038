# Each target makes the virtual environment that it needs.
PYTHON ?= python3

needs_.venv = -e ".[dev]"
needs_.venv-demo = -e ".[cli]"
needs_.venv-lint = -e ".[dev,lint]" build "pyright[nodejs]"
needs_.venv-arkruntime = -e ".[testing]" hypothesis "arkruntime==0.17.*"
needs_.venv-bumblehive = -e ".[testing]" hypothesis "bumblehive==0.4.*"
needs_.venv-fleet = -e ".[testing]" hypothesis "temporalio>=1.38,<2"
needs_.venv-bench-ours = .
needs_.venv-bench-theirs = "arkruntime==0.17.*" httpx-aiohttp
# The lowest versions that pyproject.toml allows. A test checks that the two agree.
needs_.venv-lowest = -e ".[dev]" anyio==4.0.0 httpcore==1.0.9 httpx==0.28.1 \
	httpx-sse==0.4.3 pydantic==2.12.0 sniffio==1.3.0 tenacity==9.0.0 rich==13.9.0 \
	typer==0.16.0 "click<8.3" pytest==8.2.0 respx==0.22.0 httpx-aiohttp==0.3.0

.PHONY: demo test check docs test-lowest test-package test-peers test-fleet test-live \
	test-live-fake simulate bench soak clean

demo: .venv-demo/ready
	.venv-demo/bin/ark-tasks demo

test: .venv/ready
	.venv/bin/pytest -q -n auto --maxprocesses 4

check: .venv-lint/ready
	.venv-lint/bin/ruff check .
	.venv-lint/bin/ruff format --check .
	.venv-lint/bin/mypy --strict
	.venv-lint/bin/mkdocs build --strict

docs: .venv-lint/ready
	.venv-lint/bin/mkdocs serve

test-lowest: .venv-lowest/ready
	.venv-lowest/bin/pytest -q -n auto --maxprocesses 4

test-package: .venv-lint/ready
	.venv-lint/bin/pytest -q tests/packaging

test-peers: .venv-arkruntime/ready .venv-bumblehive/ready
	.venv-arkruntime/bin/pytest -q tests/peers/test_arkruntime.py
	.venv-bumblehive/bin/pytest -q tests/peers/test_bumblehive.py

# For a shorter run: make test-fleet FLEET_JOBS=12 FLEET_KILLS=3
test-fleet: .venv-fleet/ready
	PATH="$$PATH:$(CURDIR)/.temporal/bin" .venv-fleet/bin/pytest -q tests/fleet

test-live: .venv/ready
	.venv/bin/python -m tests.live.check

test-live-fake: .venv/ready
	.venv/bin/python -m tests.live.check --fake

simulate: .venv/ready
	.venv/bin/python -m tests.events.simulation 10000
	.venv/bin/python -m tests.turns.simulation 10000

bench: .venv/ready .venv-bench-ours/ready .venv-bench-theirs/ready
	.venv-bench-ours/bin/pip install --quiet --no-deps --force-reinstall .
	.venv/bin/python -m tests.benchmarks.compare .venv-bench-ours .venv-bench-theirs
	.venv/bin/python -m tests.benchmarks.breakdown
	.venv/bin/python -m tests.benchmarks.features
	.venv/bin/python -m tests.benchmarks.scale

soak: .venv/ready
	.venv/bin/python -m tests.benchmarks.soak

clean:
	rm -rf .venv .venv-* site dist

%/ready: pyproject.toml Makefile
	$(PYTHON) -m venv $*
	$*/bin/pip install --quiet $(needs_$*)
	touch $@
