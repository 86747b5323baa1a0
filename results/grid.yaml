# The runs in results/published. `make results` runs them again and reports.
grid:
  - suite: [demo, demo-retrieval]
    method: [zero_shot, s_prompts, maple, lpi_m, lpi_p]
    seed: [0, 1, 2]
  - suite: demo
    method: [lpi_plus, lora, l2p, dual_prompt, sequential, joint]
    seed: [0, 1, 2]
  - suite: demo-retrieval
    method: [lpi_plus, lora, l2p, dual_prompt, sequential, joint]
  - {suite: demo, method: lpi_p, prompts.depth: [2, 4, 12]}
  - suite: scenes
    method: [zero_shot, s_prompts, maple, lpi_p]
    dataset: {train_cap: 96, test_cap: 30}
