# Retrieval on a few generated scenes, in seconds, for regression checks.
track: retrieval
backbone: siglip
dataset:
  source: scenes
  task_names: [vehicle, animal]
  train_cap: 8
  test_cap: 12
  smoke_test: true
epochs: 1
batch_size: 4
per_backbone:
  siglip: {model: {image_size: 64}}  # So coarse that recall has room to move.
per_method:  # At their usual rates, Adam turns the rounding of another CPU into other scores.
  s_prompts: {train: {rate: 0.005}}
  l2p: {train: {rate: 0.005}}
  dual_prompt: {train: {rate: 0.0005}}
  lpi_m: {train: {rate: 0.005}}
