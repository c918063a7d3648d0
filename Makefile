PYTHON_VERSION := $(shell cat .python-version)
BIN := .venv/bin
# uv finds the interpreter that .python-version names, or downloads it. Without uv on the PATH, it is installed in .uv.
UV := $(or $(shell command -v uv),.uv/bin/uv)
# Empty unless .venv runs that interpreter and was created in this directory.
VENV_IS_CURRENT := $(shell $(BIN)/python -V 2>/dev/null | grep -F "Python $(PYTHON_VERSION)." >/dev/null \
	&& grep -sxF "$(CURDIR)" .venv/.ready)
export PATH := $(CURDIR)/$(BIN):$(PATH)

.PHONY: lab test lint docs export outputs setup $(if $(VENV_IS_CURRENT),,.venv/.ready)

lab: setup  ## open the tour in JupyterLab
	$(BIN)/jupyter lab nbs/index.ipynb

test: lint  ## every check, every notebook and every test
	OMP_NUM_THREADS=1 $(BIN)/pytest --nbval-lax --nbval-current-env -n auto --maxprocesses 4 --dist loadscope

lint: setup  ## ruff, the import contract and mypy
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy

docs: setup  ## build the site into docs/_build, and check its links
	rm -rf docs/_build
	$(BIN)/python -m scripts.build_docs

export: setup  ## write cdsr/ from the notebooks
	$(BIN)/nbdev_export

NB ?= $(shell find nbs -name '*.ipynb' -not -path '*/.*')
outputs: export  ## run the notebooks NB and store their outputs
	$(BIN)/jupyter nbconvert --to notebook --execute --inplace \
		--ExecutePreprocessor.record_timing=False --ExecutePreprocessor.store_widget_state=False $(NB)

setup: .venv/.ready  ## create .venv, with cdsr and the development tools

.venv/.ready: pyproject.toml settings.ini | $(UV)
	$(if $(VENV_IS_CURRENT),,$(UV) venv --quiet --clear --python $(PYTHON_VERSION) .venv)
	$(UV) pip install --quiet --python .venv --compile-bytecode --upgrade --editable ".[dev]"
	echo "$(CURDIR)" > $@

# pyenv's python3 fails in a directory whose .python-version it lacks, so this runs outside the checkout.
.uv/bin/uv:
	cd / && python3 -m venv "$(CURDIR)/.uv"
	.uv/bin/pip install --quiet uv
