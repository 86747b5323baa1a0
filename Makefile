PYTHON ?= python3
VENV := .venv/bin/python

.PHONY: demo test

demo: .venv/.installed
	$(VENV) -m benchmark run --method zero_shot
	$(VENV) -m benchmark run --method lpi_p

test: .venv/.installed
	$(VENV) -m tox

.venv/.installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(VENV) -m pip install --quiet --editable '.[dev]'
	touch $@
