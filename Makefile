# The environment holds torch, a large download, so it is kept outside the checkout and reused.
CACHE ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/layerwatt
PYTHON ?= python3
JOBS ?= 2
SANITIZERS ?= asan tsan
VENV := $(CACHE)/venv
SITE := $(CURDIR)/build/site
RUN := env -u PYTHONDONTWRITEBYTECODE PATH="$(SITE)/bin:$(VENV)/bin:$(PATH)" PYTHONPATH="$(SITE)" \
           CMAKE_PREFIX_PATH="$(CACHE)/debian/usr"
CONFIGURE := -DPython_EXECUTABLE="$(VENV)/bin/python" --log-level=WARNING
CPP_FILES = $(shell find $(wildcard benchmarks examples include) src python tests -name '*.cpp' -o -name '*.hpp')

.PHONY: demo test sanitize test-package test-install lint format accuracy build build-sanitized setup tools clean
.NOTPARALLEL:

demo: build
	@$(RUN) python examples/resnet18.py

test: build
	@$(RUN) ctest --preset release -j $(JOBS)
	@$(RUN) env OMP_NUM_THREADS=1 python -m pytest -n $(JOBS) --dist worksteal

sanitize: build-sanitized
	@for preset in $(SANITIZERS); do $(RUN) ctest --preset $$preset -j $(JOBS) || exit 1; done

build-sanitized: tools
	@for preset in $(SANITIZERS); do \
	  $(RUN) cmake --preset $$preset $(CONFIGURE) && $(RUN) cmake --build --preset $$preset || exit 1; \
	done

test-package: build
	@$(RUN) scripts/check-package build/release

test-install: setup
	@$(RUN) scripts/check-install $(ROUTES)

lint: build
	@$(RUN) clang-format --dry-run --Werror $(CPP_FILES)
	@$(RUN) ruff format --check .
	@$(RUN) ruff check .
	@$(RUN) env -u PYTHONPATH mypy --cache-dir "$(CACHE)/mypy"
	@$(RUN) scripts/tidy build/release

format: setup
	@$(RUN) clang-format -i $(CPP_FILES)
	@$(RUN) ruff format .

accuracy: build
	@$(RUN) python benchmarks/accuracy.py $(RIG)

build: setup
	@$(RUN) cmake --preset release $(CONFIGURE)
	@$(RUN) cmake --build --preset release
	@rm -rf "$(SITE)" && $(RUN) cmake --install build/release --prefix "$(SITE)" >/dev/null

setup:
	@scripts/setup "$(CACHE)" "$(PYTHON)"

tools:
	@scripts/setup "$(CACHE)" "$(PYTHON)" build

clean:
	rm -rf build dist
