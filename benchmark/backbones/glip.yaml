# GLIP-T(A), the paper's model for grounding.
# These are the settings of the paper's released code.
track: grounding
ignores: [prompts.quiet]
model: {architecture: GLIPModel/GLIP, tokenizer: google-bert/bert-base-uncased}
prompts: {image: overlay, text: overlay, keep_patches: false, scale: none}
epochs: 10
batch_size: 16
train:
  optimizer: adamw
  rate: 0.01
  weight_decay: 0.05
  clip_norm: 1
  decay_every: epoch
  loss_weight: 0.8
options: {fusion: published}
per_method:
  lora: {train: {rate: 0.001}}
  lpi_plus: {train: {rate: 0.001}}
