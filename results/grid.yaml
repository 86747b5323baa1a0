# The runs in results/published. `make results` runs them again and reports.
grid:
  - suite: domains
    data: ../data/domains  # Retention needs data/coco-small beside it.
    method:
      [zero_shot, finetune, magmax, lora, o_lora, inflora, diki, lpi_plus, l2p, dual_prompt,
       s_prompts, maple, lpi_m, lpi_p, first_task, joint_lora]
  - suite: coco-small
    data: ../data/coco-small
    method: [zero_shot, finetune, lora, l2p, s_prompts, maple, lpi_m, first_task]
  - suite: coco-small
    data: ../data/coco-small
    method: [lpi_plus, lpi_p]
    seed: [0, 1, 2]
  - suite: refcoco-small
    data: ../data/refcoco-small
    method: [zero_shot, lora, s_prompts, maple, lpi_m, lpi_p]
  - suite: refcoco-small
    data: ../data/refcoco-small
    method: lpi_plus
    seed: [0, 1, 2]
  - suite: refcoco-small
    data: ../data/refcoco-small
    method: lpi_p
    prompts.depth: [2, 4, 6, 12]
  - suite: demo
    method:
      [zero_shot, s_prompts, maple, lpi_m, lpi_p, lpi_plus, lora, l2p, sequential, joint]
    seed: [0, 1, 2]
