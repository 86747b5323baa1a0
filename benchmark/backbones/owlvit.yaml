# OWL-ViT B/32, for grounding.
track: grounding
ignores: [model.tokenizer, model.annotated_spans]
model: {architecture: google/owlvit-base-patch32}
prompts: {image: overlay, text: overlay, scale: all}
batch_size: 4
train: {rate: 0.05}
per_method:
  maple: {train: {rate: 0.003}}
  l2p: {train: {rate: 0.005}}
  dual_prompt: {train: {rate: 0.005}}
  lora: {train: {rate: 0.001}}
  lpi_plus: {train: {rate: 0.002}}
per_recipe:
  standard:  # docs/defaults.md has the trials.
    # Without this start and the warm-up, small real tasks left these methods below zero-shot.
    options: {start: near_zero}
    prompts: {quiet: true}  # At full attention, MaPLe's slots disturb the model from the start.
    per_method:
      s_prompts: {train: {rate: 0.02}}
      maple: {train: {rate: 0.0003, warmup_steps: 30}}
      lpi_m: {train: {rate: 0.02, warmup_steps: 30}}
      lpi_p: {train: {rate: 0.05, warmup_steps: 30}}
      sequential: {train: {warmup_steps: 30}}  # `joint` extends it.
