# Retrieval on five real domains, from aerial photos to emoji. Needs --data.
track: retrieval
backbone: clip
dataset:
  source: domains
  task_names: [aerial, birds, textures, tangrams, emoji]
epochs: 3
train: {one_text: true}
eval: {transfer: true, stale_index: true, retention: [coco-small]}
per_backbone:
  clip: {model: {architecture: ViT-B-32-quickgelu/openai}}
  hf_clip: {model: {architecture: openai/clip-vit-base-patch32}}
