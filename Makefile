PYTHON ?= python3
VENV := .venv/bin/python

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

# Hours on a CPU. It resumes if stopped, and then replaces the published runs, less their weights.
results: .venv/.installed
	$(VENV) -m benchmark sweep results/grid.yaml --out results/runs/published
	rm -rf results/published
	mv results/runs/published results/published
	rm -rf results/published/*/*/weights results/published/*/*/.lock
	$(MAKE) tables

tables: .venv/.installed
	rm -rf results/runs/published-report
	$(VENV) -m benchmark report results/published --out results/runs/published-report
	rm -rf results/tables figures
	cp -r results/runs/published-report/tables results/tables
	cp -r results/runs/published-report/figures figures

.venv/.installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(VENV) -m pip install --quiet --editable '.[dev]'
	touch $@
