# The settings that `tune` chose in the `standard` recipe. docs/defaults.md has the trials.
# They are the defaults too. To hold a run to them, give it `--config results/tuned.yaml`.
per_backbone:
  clip:
    per_method:
      s_prompts: {train: {rate: 0.03}}
      maple: {train: {rate: 0.003}}
      l2p: {train: {rate: 0.009}}
      dual_prompt: {train: {rate: 0.03}}
      lpi_m: {train: {rate: 0.2}}
      lpi_p: {train: {rate: 0.05}}
      lpi_plus: {train: {rate: 0.003}}  # from trials with six layers
      lora: {train: {rate: 0.003}}
      joint_lora: {train: {rate: 0.003}}
      first_task: {train: {rate: 0.001}}
      finetune: {train: {rate: 1.0e-5}}
      o_lora: {train: {rate: 0.0009}, options: {weight: 0.5}}
      inflora: {train: {rate: 0.0005}}
      diki: {train: {rate: 0.03}}
      magmax: {train: {rate: 1.0e-5}, options: {scale: 0.5}}
  owlvit:
    per_method:
      s_prompts: {train: {rate: 0.02}}
      maple: {train: {rate: 0.0003}}
      lpi_m: {train: {rate: 0.02}}
      lpi_p: {train: {rate: 0.05}}
      lpi_plus: {train: {rate: 0.002}}
      lora: {train: {rate: 0.001}}
