PYTHON ?= python3
VENV := .venv/bin/python
PACKS := results/runs/published-packs
REPORT := results/runs/published-report

# Python compiles only the modules that are imported, and keeps them. pip would compile them all.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test gpu-check results tables

demo: .venv/.installed
	$(VENV) -m benchmark run --method zero_shot
	$(VENV) -m benchmark run --method lpi_p

test: .venv/.installed
	$(VENV) -m tox

# For whoever has an NVIDIA GPU: its tests, then step times. It downloads no model.
gpu-check: .venv/.installed
	$(VENV) -c "from benchmark.compute.runtime import Runtime; Runtime('cuda', 'auto')"
	OMP_NUM_THREADS=2 $(VENV) -m pytest -m cuda -n auto --maxprocesses 4
	$(VENV) -m speed.gpu_steps

# Hours on a CPU, with the data in data/. It resumes if stopped, and then replaces the published runs.
results: .venv/.installed
	$(VENV) -m benchmark sweep results/grid.yaml --out results/runs/published
	rm -rf $(PACKS)
	$(VENV) -m benchmark pack results/runs/published --out $(PACKS)
	rm -rf results/published
	mv $(PACKS) results/published
	$(MAKE) tables

# The report itself has every table as CSV and LaTeX too, and every figure as PDF.
tables: .venv/.installed
	rm -rf $(REPORT)
	$(VENV) -m benchmark report results/published --table results/table.yaml --out $(REPORT)
	rm -rf results/tables figures
	mkdir results/tables figures
	cp $(REPORT)/tables/*.md results/tables
	cp $(REPORT)/figures/*.png figures

.venv/.installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(VENV) -m pip install --quiet --no-compile --editable '.[dev]'
	touch $@
