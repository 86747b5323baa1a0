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
    # Generated tasks need no gentle start, and some are too short for one.
    train: {warmup_steps: 0}
    prompts: {quiet: false}
    options: {start: random}
    per_method:
      maple: {train: {rate: 0.003}}
