# Does what the paper's released code does, to reproduce its tables.
train: {mirror: true, noise: true, mask_same_image: false}
options: {task_squash_twice: true}
per_track:
  grounding:
    model: {annotated_spans: true}
    train: {drop_last: true}
    eval: {overlap: giou}
  retrieval:
    dataset: {clean_captions: authors}
    eval: {match: pair}
    prompts: {deep: false}
    options: {fusion: none}
    per_method:
      l2p: {options: {pool_size: 12, key_weight: 0, prompt_text: false}}
per_backbone:
  glip:
    prompts: {keep_words: false}
    options: {fusion_start: released}
per_method:
  dual_prompt: {prompts: {deep: true}}  # The paper lacks it, and its tasks' prompts are all deep.
