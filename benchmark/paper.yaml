# The paper's experiments. Each is a list of grids, as in a sweep file.
suites:
  retrieval: [coco]
  grounding: [refcoco, refcoco+, refcocog]  # The ablations use the first.
side_by_side: {refcoco: RefCOCO, refcoco+: RefCOCO+, refcocog: RefCOCOg}  # in one table
common: {recipe: paper}
caps: {dataset.train_cap: 2000, dataset.test_cap: 500}  # of real grounding data, as in the authors' log

retrieval:
  - method: [zero_shot, l2p, s_prompts, lpi_p]
grounding:
  - method: [zero_shot, l2p, s_prompts, maple, lpi_m, lpi_p]
ablations:
  - {method: [lpi_m, lpi_p], options.alignment_weight: [0, 0.1], options.task_weight: [0, 0.1]}
  - {method: lpi_p, options.rank: [1, 2, 4, 8, 16]}
  - {method: lpi_p, options.fusion_rank: [1, 2, 4, 8, 16]}
  - {method: lpi_p, prompts.depth: [2, 4, 6, 8, 9, 10, 12]}

# Whom the supplement's figures and claims are about, in the order of its columns.
roles: {frozen: zero_shot, shallow: s_prompts, deep: maple, proposed: lpi_p}
