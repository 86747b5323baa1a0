# Grounding on generated scenes: three tasks, in minutes. The default.
track: grounding
backbone: owlvit
dataset:
  source: scenes
  task_names: [vehicle, food, animal]
  train_cap: 400
  test_cap: 150
epochs: 1
per_backbone:
  owlvit:
    model: {image_size: 384}
    train: {warmup_steps: 0}  # Generated tasks need no gentle start, and some are too short for it.
    per_method:
      lpi_m: {options: {start: random}}
      lpi_p: {options: {start: random}}
      sequential: {options: {start: random}}
      joint: {options: {start: random}}
