# Retrieval on generated scenes of all 12 super-categories.
track: retrieval
backbone: siglip
dataset:
  source: scenes
  train_cap: 384
  test_cap: 100
epochs: 1
per_backbone:
  siglip: {model: {image_size: 160}}
