method: lpi_plus
suite: tiny-retrieval
track: retrieval
backbone: clip
weights: null
data: null
recipe: standard
router: ridge
route_by: image
seed: 0
order: null
tasks: null
epochs: 1
batch_size: 2
precision: fp32
dataset:
  source: scenes
  task_names:
  - vehicle
  - animal
  related: null
  train_cap: 4
  test_cap: 2
  holdout: null
  seed: 0
  clean_captions: false
  smoke_test: true
model:
  architecture: ViT-B-32-quickgelu/openai
  tokenizer: null
  image_size: null
  annotated_spans: false
prompts:
  slots: 16
  depth: 9
  deep: true
  image: inserted
  text: inserted
  keep_patches: true
  keep_words: true
  scale: deep
train:
  optimizer: adamw
  rate: 0.01
  weight_decay: 0.0002
  clip_norm: null
  decay_every: epoch
  loss_weight: 1.0
  drop_last: false
  one_text: false
  mirror: false
  crop: 0.08
  noise: false
  mask_same_image: true
  all_tasks: false
  micro_batch: null
eval:
  overlap: iou
  batch_size: null
options:
  rank: 1
  layers: 2
  place_gain: 1.5
  inherit: true
