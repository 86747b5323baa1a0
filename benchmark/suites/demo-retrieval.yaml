# Retrieval on generated scenes: three tasks, in minutes.
track: retrieval
backbone: siglip
dataset:
  source: scenes
  task_names: [vehicle, food, animal]
  train_cap: 384
  test_cap: 100
epochs: 1
per_backbone:
  siglip: {model: {image_size: 160}}
