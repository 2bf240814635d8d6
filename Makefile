PYTHON ?= python3

.PHONY: demo test docs benchmarks clean

demo: .venv-demo/installed
	.venv-demo/bin/xpdeval demo

test: .venv/installed
	.venv/bin/python -m pytest -n auto --dist loadfile

docs: .venv/installed
	.venv/bin/python -m pip install --quiet --editable ".[docs]"
	.venv/bin/python docs/make_reference.py
	.venv/bin/mkdocs build --strict

benchmarks: .venv/installed
	.venv/bin/python -m pip install --quiet --editable ".[peers]"
	.venv/bin/python benchmarks/run.py

.venv-demo/installed: pyproject.toml
	$(PYTHON) -m venv .venv-demo
	.venv-demo/bin/python -m pip install --quiet --editable .
	touch $@

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	.venv/bin/python -m pip install --quiet --editable ".[test]"
	touch $@

clean:
	rm -rf .venv .venv-demo site
