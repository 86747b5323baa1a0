# Retrieval on COCO. Needs --data.
track: retrieval
backbone: clip
dataset: {source: coco}
