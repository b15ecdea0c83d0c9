PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin

.PHONY: setup demo test lint docs bench

setup: .venv/.installed

demo: setup
	$(BIN)/python main.py --mode=posterior --config.measurement.noise_hu=80 --workdir=runs/demo --overwrite
	@echo "The picture is runs/demo/figure.png."

test: .venv/.installed-test
	$(BIN)/python -m pytest -n 2

# mypy needs the package under its own name, so it checks an installed copy.
lint: .venv/.installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf build
	$(BIN)/pip install --quiet --no-deps --target build/typed .
	cd build/typed && ../../$(BIN)/mypy --config-file ../../pyproject.toml -p ctsde
	cd build/typed && PYTHONPATH=. ../../$(BIN)/lint-imports --config ../../pyproject.toml
	rm -rf build

docs: setup
	$(BIN)/python -m docs.generate_reference

# Both sides as they are installed, then both with huge pages.
bench: export XLA_PYTHON_CLIENT_PREALLOCATE=false
bench: .venv/.installed-bench
	$(BIN)/python -m benchmarks.speed --parts calls training
	GLIBC_TUNABLES=glibc.malloc.hugetlb=1 $(BIN)/python -m benchmarks.speed

.venv/.installed: pyproject.toml setup.py .python-version
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -e .
	touch $@

.venv/.installed-%: .venv/.installed
	$(BIN)/pip install --quiet -e ".[$*]"
	touch $@
