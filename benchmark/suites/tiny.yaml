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
  owlvit: {model: {image_size: 384}}
