method: dual_prompt
suite: tiny-retrieval
track: retrieval
backbone: siglip
weights: null
data: null
recipe: standard
router: learned
route_by: image
seed: 0
order: null
tasks: null
epochs: 1
batch_size: 4
precision: fp32
dataset:
  source: scenes
  task_names:
  - vehicle
  - animal
  related: null
  train_cap: 8
  test_cap: 12
  holdout: null
  seed: 0
  clean_captions: false
  box_form: null
  box_units: null
  smoke_test: true
model:
  architecture: google/siglip-base-patch16-224
  tokenizer: null
  image_size: 64
  filler_words: 0
  annotated_spans: false
prompts:
  slots: 16
  depth: 5
  deep: true
  image: overlay
  text: overlay
  keep_patches: true
  keep_words: true
  quiet: false
  scale: all
train:
  optimizer: adamw
  rate: 0.0005
  weight_decay: 0.0
  clip_norm: 1.0
  decay_every: step
  warmup_steps: 0
  loss_weight: 1.0
  drop_last: false
  one_text: false
  mirror: false
  crop: null
  noise: false
  mask_same_image: true
  all_tasks: false
  replay: null
  replay_equal: false
  reference: null
  micro_batch: null
eval:
  overlap: iou
  match: content
  transfer: false
  stale_index: false
  retention: []
  batch_size: null
options:
  shared_layers: 2
  key_weight: 1.0
router_options: {}
backbone_options: {}
