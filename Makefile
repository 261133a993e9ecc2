PYTHON ?= python3
BIN := .venv/bin
# A torch that is in .venv already stays, whatever its build.
INSTALL := sed "$$($(BIN)/python -m pip show --quiet torch 2> /dev/null && echo '/^torch==/d')" constraints.txt > .venv/pins.txt \
	&& $(BIN)/python -m pip install --quiet --constraint .venv/pins.txt
HAS_GPU := $(BIN)/python -c "from llm_studio.models.hardware import find_gpus; raise SystemExit(not find_gpus())"

.PHONY: run setup test test-quick test-gpu gpu-check lint bench docs screenshots browser slurm slurm-stop

run: setup
	$(BIN)/llm-studio serve $(ARGS)

setup: .venv/.installed
	@! $(HAS_GPU) || $(MAKE) --silent .venv/.gpu || echo "The GPU's kernels could not be installed. Runs work without them, but slower."

test: .venv/.dev browser
	$(BIN)/python -m pytest --numprocesses 2 --dist worksteal $(ARGS)

test-quick: .venv/.dev
	$(BIN)/python -m pytest --numprocesses 2 --dist worksteal -m "not slow and not gpu" $(ARGS)

gpu-check: .venv/.dev setup
	$(BIN)/python -m benchmarks.gpu_check $(ARGS)

test-gpu: .venv/.dev
	HF_HUB_OFFLINE=1 $(BIN)/python -m pytest -m gpu tests/gpu $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy llm_studio app benchmarks
	$(BIN)/lint-imports

bench: .venv/.dev
	$(BIN)/python -m benchmarks.speed $(ARGS)

docs: .venv/.dev
	$(BIN)/python documentation/settings.py > documentation/settings.md
	$(BIN)/python documentation/performance_chart.py
	$(BIN)/zensical build --clean --strict
	@echo "The site is in build/site. To read it: $(BIN)/zensical serve"

screenshots: .venv/.dev browser
	$(BIN)/python -m documentation.screenshots

# A Chromium on PATH; else Debian's, where we may install it; else Playwright's own.
browser: .venv/.dev
	@command -v chromium-headless-shell || command -v chromium || command -v chromium-browser || command -v google-chrome \
		|| { [ "$$(id -u)" = 0 ] && apt-get update -qq && apt-get install -y -qq chromium-headless-shell > /dev/null; } \
		|| $(BIN)/playwright install chromium

# A cluster of two nodes on this machine, for the tests that are otherwise skipped. It needs root: use a container.
slurm: .venv/.dev
	@[ -x /usr/sbin/slurmd -a -x /usr/sbin/sshd ] || [ "$$(id -u)" != 0 ] || { apt-get update -qq \
		&& DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
			slurmctld slurmd slurm-client munge openssh-server openssh-client > /dev/null; }
	$(BIN)/python -m tests.support.slurm start

slurm-stop: .venv/.dev
	$(BIN)/python -m tests.support.slurm stop

$(BIN)/python:
	@$(PYTHON) -c "import sys; sys.exit(None if sys.version_info >= (3, 11) else 'Python 3.11 or newer is needed: make PYTHON=python3.12')"
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing into .venv. The first time takes a few minutes."
	$(INSTALL) --editable .
	@touch $@

.venv/.gpu: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing the GPU's kernels: Liger and flash-linear-attention."
	$(INSTALL) --editable ".[gpu]"
	@touch $@

.venv/.dev: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable ".[dev]"
	@touch $@ .venv/.installed
