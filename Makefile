# The environment holds torch, a large download, so it is kept outside the checkout and reused.
CACHE ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/layerwatt
PYTHON ?= python3
JOBS ?= 2
SANITIZERS ?= asan tsan
OLD_TORCH ?= 2.4.1
VENV := $(CACHE)/venv
SITE := $(CURDIR)/build/site
RUN := env -u PYTHONDONTWRITEBYTECODE PATH="$(SITE)/bin:$(VENV)/bin:$(PATH)" PYTHONPATH="$(SITE)" \
           CMAKE_PREFIX_PATH="$(CACHE)/debian/usr"
CONFIGURE := -DPython_EXECUTABLE="$(VENV)/bin/python" --log-level=WARNING
CPP_FILES = $(shell find $(wildcard benchmarks examples include) src python tests -name '*.cpp' -o -name '*.hpp')

.PHONY: demo test test-old-torch sanitize test-package test-install lint format clean
.PHONY: accuracy overhead scale span-cost build-benchmarks build build-sanitized setup tools
.NOTPARALLEL:

demo: build
	@$(RUN) python examples/resnet18.py

test: build
	@$(RUN) ctest --preset release -j $(JOBS)
	@$(RUN) env OMP_NUM_THREADS=1 python -m pytest -n $(JOBS) --dist worksteal

# The older torch goes into a folder of its own, ahead of the environment's, whose pytest plugins
# may not suit it.
test-old-torch: build
	@[ -d "$(CACHE)/torch-$(OLD_TORCH)/torch" ] || $(RUN) python -m pip install --quiet --no-compile \
	  --target "$(CACHE)/torch-$(OLD_TORCH)" torch==$(OLD_TORCH) torchvision "transformers[torch,kernels]==5.2.0"
	@$(RUN) env OMP_NUM_THREADS=1 PYTHONPATH="$(SITE):$(CACHE)/torch-$(OLD_TORCH)" \
	  python -m pytest --disable-plugin-autoload -p xdist -n $(JOBS) --dist worksteal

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
	@$(RUN) python scripts/check_includes.py .
	@$(RUN) ruff format --check .
	@$(RUN) ruff check .
	@$(RUN) env -u PYTHONPATH mypy --cache-dir "$(CACHE)/mypy"
	@$(RUN) scripts/tidy build/release

format: setup
	@$(RUN) clang-format -i $(CPP_FILES)
	@$(RUN) ruff format .

accuracy: build
	@$(RUN) python benchmarks/accuracy.py $(RIG)

overhead: build
	@$(RUN) python benchmarks/overhead.py

scale: build-benchmarks
	@$(RUN) python benchmarks/scale.py build/release/long_run

span-cost: build-benchmarks
	@build/release/span_cost

build-benchmarks: build
	@$(RUN) cmake --preset release $(CONFIGURE) -DLAYERWATT_BENCHMARKS=ON
	@$(RUN) cmake --build --preset release --target long_run span_cost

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
