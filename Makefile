# GPU=1 takes faiss-gpu and GPU=0 faiss-cpu. DEV=1 adds the test tools to `make setup`.
# JOBS=4 spreads the test files over four processes.
VENV ?= .venv
PYTHON ?= python3
GPU ?= auto
JOBS ?= 1

BIN = $(VENV)/$(if $(filter Windows_NT,$(OS)),Scripts,bin)
# The script keeps a stamp in the environment, and returns at once when nothing has changed.
INSTALL = "$(PYTHON)" scripts/install.py --venv "$(VENV)" --gpu "$(GPU)"
RETRIEVE = "$(BIN)/xlnet-retrieve"

.PHONY: setup setup-dev demo test test-gpu lint lock screenshot check-install clean
.NOTPARALLEL:

setup:
	@$(INSTALL) $(if $(filter 1,$(DEV)),--dev)

setup-dev:
	@$(INSTALL) --dev

demo: setup
	@mkdir -p build
	$(RETRIEVE) index demo/corpus --index build/demo-index
	$(RETRIEVE) search "why did the ferry lose power" -k 3 --index build/demo-index
	$(RETRIEVE) run demo/queries.tsv --output build/demo.run --index build/demo-index
	$(RETRIEVE) evaluate build/demo.run --qrels demo/qrels.txt

test: setup-dev
	"$(BIN)/pytest" $(if $(filter-out 1,$(JOBS)),--numprocesses $(JOBS) --dist loadfile)

# Fails without a GPU, where `make test` would skip these.
test-gpu: setup-dev
	"$(BIN)/python" scripts/check_gpu.py

# Biome lints the search page, and axe-core checks it in the tests. The page itself needs neither.
node_modules: package.json package-lock.json
	npm ci --ignore-scripts --no-audit --no-fund
	@touch $@

lint: setup-dev node_modules
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/mypy"
	"$(BIN)/lint-imports"
	node_modules/.bin/biome ci --error-on-warnings

# Does not wait for setup-dev, which cannot succeed while the lock contradicts pyproject.toml.
lock:
	@test -x "$(BIN)/uv" || $(INSTALL) --dev
	"$(BIN)/python" scripts/write_lock.py

screenshot: setup-dev
	"$(BIN)/python" scripts/write_screenshot.py

check-install: setup-dev
	"$(BIN)/python" scripts/check_install.py

# Keeps the environment, which is slow to make again.
clean:
	rm -rf build/demo-index build/demo.run build/lib build/bdist.* dist
	rm -rf .hypothesis .import_linter_cache .mypy_cache .pytest_cache .ruff_cache
