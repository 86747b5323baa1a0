# What the manual showed when run folders got format 1. All of it must keep working.
commands:
  - list
  - run --method maple --suite demo-retrieval
  - run --method examples/fading_prompts.py
  - report results/runs --out results/runs/report
  - paper --dry-run
  - verify-method examples/fading_prompts.py
  - run --method examples/fading_prompts.py --suite tiny --options.sparsity 0.1
  - run --method zero_shot --suite tiny
  - report results/runs/tiny --out results/runs/report
  - report results/published/demo results/runs/demo --out results/runs/report
  - sweep results/grid.yaml --out DIR --slurm partition=gpu gres=gpu:1 time=600
  - data fetch --suite refcoco --data data --dataset.train_cap 2000 --dataset.test_cap 500
  - data inspect --suite refcoco --data data --dataset.train_cap 2000 --dataset.test_cap 500
  - run --config RUN/config.yaml --trained RUN --router ridge
  - sweep grid.yaml --dry-run
  - sweep grid.yaml --out DIR
  - report RUNS... --out DIR
  - run --method lpi_p --suite tiny --precision fp32 --out new
  - check new --against tests/baselines/tiny/lpi_p
  - predict RUN --image photo.jpg --text "left dog"
  - paper --suite tiny --out DIR
  - data fetch --suite karpathy --data DIR --test-only
  - run --method zero_shot --suite karpathy --data DIR --precision fp32
  - data fetch --suite refcoco --data DIR --dataset.train_cap 2000 --dataset.test_cap 500
  - run --method zero_shot --suite refcoco --data DIR --dataset.test_cap 500
  - report results/runs/refcoco --out results/runs/report
  - paper --data DIR --out OUT
  - import RESULTS.json --out DIR
  - sweep results/photos.yaml --data SAMPLE --out results/runs/photos
  - report results/runs/photos --out results/runs/report
settings: [method, suite, track, backbone, weights, data, recipe, router, route_by, trained, seed, order,
  tasks, epochs, batch_size, device, precision, workers, cache, out, dataset.source, dataset.task_names,
  dataset.related, dataset.train_cap, dataset.test_cap, dataset.holdout, dataset.seed, dataset.clean_captions,
  dataset.smoke_test, model.architecture, model.tokenizer, model.image_size, model.annotated_spans, prompts.slots,
  prompts.depth, prompts.deep, prompts.image, prompts.text, prompts.keep_patches, prompts.keep_words,
  prompts.scale, train.optimizer, train.rate, train.weight_decay, train.clip_norm, train.decay_every,
  train.loss_weight, train.drop_last, train.one_text, train.mirror, train.crop, train.noise, train.mask_same_image,
  train.all_tasks, train.micro_batch, eval.overlap, eval.batch_size]
entries:
  suite: [coco, demo, demo-retrieval, karpathy, refcoco, refcoco+, refcocog, scenes, scenes-retrieval,
    tiny, tiny-retrieval]
  method: [dual_prompt, joint, l2p, lora, lpi_m, lpi_p, lpi_plus, maple, s_prompts, sequential, zero_shot]
  backbone: [clip, glip, owlvit, siglip]
  recipe: [paper, standard]
  router: [gaussian, kmeans, learned, oracle, random, ridge]
options:
  dual_prompt: [shared_layers, key_weight]
  joint: [rank]
  l2p: [pool_size, picks, key_weight]
  lora: [rank]
  lpi_m: [rank, alignment_weight, alignment_normalised, task_weight, task_temperature, task_squash_twice]
  lpi_p: [rank, alignment_weight, alignment_normalised, task_weight, task_temperature, task_squash_twice,
    fusion, fusion_rank, fusion_start]
  lpi_plus: [rank, layers, place_gain, inherit]
  maple: []
  s_prompts: []
  sequential: [rank]
  zero_shot: []
names:
  benchmark.api: [run, verify, report]
  benchmark.errors: [BenchmarkError]
  benchmark.method: [Unprompted, Setup, Method.new_expert, Method.Options, Method.extra_losses,
    Method.per_task, Method.defaults, Expert.prompts, Expert.overwrites, Expert.fused_layers,
    Expert.fuse, Expert.adapted, Expert.adapt, Expert.rescores_boxes, Expert.rescore,
    Expert.reads_features, Expert.prompts_for, Expert.routing_keys]
  benchmark.routing: [Router.fit, Router.route]
  benchmark.runs.results: [FORMAT]
  benchmark.settings: [Modality, Weight]
  tests.test_regression: [write_baseline]
