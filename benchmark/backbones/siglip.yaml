# SigLIP B/16, for retrieval.
track: retrieval
ignores: [model.tokenizer, model.annotated_spans, prompts.quiet]
model: {architecture: google/siglip-base-patch16-224}
prompts: {image: overlay, text: overlay, scale: all}
batch_size: 16
train: {rate: 0.05}
per_method:
  maple: {train: {rate: 0.0003}}  # At 0.003 its experts drift out of one shared space.
  lora: {train: {rate: 0.001}}
  lpi_plus: {train: {rate: 0.001}}
