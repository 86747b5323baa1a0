# CLIP through open_clip, for retrieval: ViT-B/16 with OpenAI's weights, or another ViT by name.
# These are the settings of the paper's released code.
track: retrieval
model: {architecture: ViT-B-16-quickgelu/openai}
prompts: {image: inserted, text: inserted, scale: deep}
epochs: 10
batch_size: 64
train:
  optimizer: sgd
  rate: 0.05
  weight_decay: 0.0002
  clip_norm: null
  decay_every: epoch
  crop: 0.08
options: {alignment_normalised: false, task_temperature: 0.001}
per_method:
  s_prompts: {batch_size: 128}
  lora: {train: {optimizer: adamw, rate: 0.001}}
  lpi_plus: {train: {optimizer: adamw, rate: 0.001}}
