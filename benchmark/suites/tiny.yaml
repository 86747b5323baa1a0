# Grounding on a few generated scenes, in seconds, for regression checks.
track: grounding
backbone: owlvit
dataset:
  source: scenes
  task_names: [vehicle, animal]
  train_cap: 8
  test_cap: 10
  smoke_test: true
epochs: 1
batch_size: 4
per_backbone:
  owlvit:
    model: {image_size: 384}
    # Generated tasks need no gentle start, and some are too short for one.
    train: {warmup_steps: 0}
    prompts: {quiet: false}
    options: {start: random}
per_method:  # At its usual rate, Adam turns the rounding of another CPU into other scores.
  maple: {train: {rate: 0.00003}}
