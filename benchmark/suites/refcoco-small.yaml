# Grounding on 3,371 expressions that people wrote, in six of COCO's tasks. Needs --data.
track: grounding
backbone: owlvit
dataset:
  source: refcoco-small
  task_names: [kitchen, furniture, vehicle, food, animal, person]
epochs: 1
per_backbone:
  owlvit: {model: {image_size: 384}}
