# CLIP through open_clip, for retrieval: ViT-B/16 with OpenAI's weights, or another ViT by name.
track: retrieval
ignores: [model.tokenizer, model.annotated_spans, train.noise]
model: {architecture: ViT-B-16-quickgelu/openai}
epochs: 10
per_recipe:
  standard:  # Every method starts at or near the frozen model. docs/defaults.md has the trials.
    prompts: {image: overlay, text: overlay, scale: least, quiet: true}
    options: {start: near_zero}
    batch_size: 16
    train: {optimizer: adamw, rate: 0.03, warmup_steps: 30}
    per_method:
      l2p: {train: {rate: 0.009}}
      maple: {train: {rate: 0.003}}
      lpi_m: {train: {rate: 0.2}}
      lpi_p: {train: {rate: 0.05}}
      sequential: {train: {rate: 0.05}}
      lora: {train: {rate: 0.003}}
      o_lora: {train: {rate: 0.0009}}
      diki: {train: {rate: 0.03}}
      first_task: {train: {rate: 0.001}}
      lpi_plus: {train: {rate: 0.003}, options: {layers: 12}}
  paper:  # The settings of the paper's released code.
    model: {filler_words: 16}
    prompts: {image: inserted, text: inserted, scale: deep}
    options: {alignment_normalised: false, task_temperature: 0.001}
    batch_size: 64
    train:
      optimizer: sgd
      rate: 0.05
      weight_decay: 0.0002
      clip_norm: null
      decay_every: epoch
      crop: 0.08
    per_method:
      zero_shot: {model: {filler_words: 10}}
      s_prompts: {batch_size: 128}
      l2p: {epochs: 5, batch_size: 16}
      lora: {train: {optimizer: adamw, rate: 0.001}}
      lpi_plus: {train: {optimizer: adamw, rate: 0.001}}
