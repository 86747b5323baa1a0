# The runs behind results/tables and figures. `make results` runs them and reports.
grid:
  - suite: [demo, demo-retrieval]
    method: [zero_shot, s_prompts, maple, lpi_m, lpi_p]
    seed: [0, 1, 2]
  - {suite: demo, method: lpi_p, prompts.depth: [2, 4, 12]}
  - suite: scenes
    method: [zero_shot, s_prompts, maple, lpi_p]
    dataset: {train_cap: 96, test_cap: 30}
