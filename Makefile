export PATH := $(CURDIR)/.venv/bin:$(PATH)

.PHONY: demo test test-slow lint bench setup ffmpeg chromium pins stale-environment

# File times do not show that .venv was made by another Python, or that its interpreter is gone.
VENV_VERSION := $(shell .venv/bin/python -c 'import sys; print("%d.%d" % sys.version_info[:2])' 2>/dev/null)
STALE_ENVIRONMENT := $(if $(filter $(VENV_VERSION),$(shell cat .python-version)),,stale-environment)

demo: setup
	.venv/bin/dvc repro
	@echo "Done. To go on, run: source .venv/bin/activate"

PYTEST = .venv/bin/pytest --numprocesses 2 --dist loadfile

test: setup chromium
	$(PYTEST)

test-slow: setup
	$(PYTEST) -m slow

lint: setup
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/mypy --python-version 3.12
	.venv/bin/lint-imports --no-cache --no-logo

bench: setup
	.venv/bin/python -m benchmarks.throughput
	.venv/bin/python -m benchmarks.search_speed
	.venv/bin/python -m benchmarks.robustify_speed data/runs/sample-a.json
	.venv/bin/python -m benchmarks.align_speed
	.venv/bin/python -m benchmarks.embedder_speed
	.venv/bin/python -m benchmarks.cluster_speed

setup: ffmpeg .venv/.installed

ffmpeg:
	@sh scripts/install-program.sh ffmpeg ffmpeg
	@sh scripts/install-program.sh ffmpeg ffprobe

# Only the tests need it, to open the report.
chromium:
	@sh scripts/install-program.sh chromium chromium chromium-browser

.venv/.installed: pyproject.toml constraints.txt .python-version $(STALE_ENVIRONMENT)
	@sh scripts/create-environment.sh
	@touch $@

# Pins the latest releases that resolve, as names and versions only.
pins: setup
	.venv/bin/uv pip compile --quiet --upgrade --no-header --no-annotate --extra dev \
		--python .venv --output-file constraints.txt pyproject.toml
