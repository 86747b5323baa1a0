# Retrieval on 1,704 photos of COCO, in its 12 super-categories. Needs --data.
track: retrieval
backbone: clip
dataset:
  source: coco-small
epochs: 3
train: {one_text: true}
per_backbone:
  clip: {model: {architecture: ViT-B-32-quickgelu/openai}}
  hf_clip: {model: {architecture: openai/clip-vit-base-patch32}}
