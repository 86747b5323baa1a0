method: l2p
suite: tiny-retrieval
track: retrieval
backbone: clip
weights: null
data: null
recipe: paper
router: kmeans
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
  train_cap: 4
  test_cap: 2
  holdout: null
  seed: 0
  clean_captions: true
  smoke_test: true
model:
  architecture: ViT-B-32-quickgelu/openai
  tokenizer: null
  image_size: null
  annotated_spans: false
prompts:
  slots: 4
  depth: 9
  deep: false
  image: inserted
  text: inserted
  keep_patches: true
  keep_words: true
  scale: deep
train:
  optimizer: sgd
  rate: 0.05
  weight_decay: 0.0002
  clip_norm: null
  decay_every: epoch
  loss_weight: 1.0
  drop_last: false
  one_text: false
  mirror: true
  crop: 0.08
  noise: true
  mask_same_image: false
  all_tasks: false
  micro_batch: null
eval:
  overlap: iou
  batch_size: null
options:
  pool_size: 5
  picks: 4
  key_weight: 0.1
