# The runs behind results/tables and figures. On two cores each takes about 2.5 minutes.
#   python -m benchmark sweep results/demo.yaml --out results/runs/published
#   python -m benchmark report results/runs/published --out results/runs/report
grid:
  - {suite: demo, method: [zero_shot, s_prompts, maple, lpi_m, lpi_p], seed: [0, 1, 2]}
  - {suite: demo-retrieval, method: [zero_shot, lpi_p], seed: [0, 1, 2]}
