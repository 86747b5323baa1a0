# The runs on real photos: `sweep results/photos.yaml --data DIR`.
epochs: 2
per_track:
  grounding:
    model: {image_size: 384}
    per_method:  # the start that these runs were made with
      lpi_p: {options: {start: random}, train: {warmup_steps: 0}}
  retrieval: {train: {one_text: true}}
grid:
  - {suite: refcoco, backbone: owlvit, method: [zero_shot, lpi_p, lpi_plus], seed: [0, 1, 2]}
  - {suite: coco, backbone: siglip, method: [zero_shot, lpi_p, lpi_plus], seed: [0, 1, 2]}
  - {suite: refcoco, backbone: owlvit, method: lpi_p, router: [gaussian, ridge, random, oracle]}
  - {suite: refcoco, backbone: owlvit, method: lpi_p, router: ridge, route_by: both}
