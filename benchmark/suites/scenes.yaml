# Grounding on generated scenes of all 12 super-categories.
track: grounding
backbone: owlvit
dataset:
  source: scenes
  train_cap: 400
  test_cap: 100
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
