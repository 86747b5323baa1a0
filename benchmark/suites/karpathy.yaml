# Retrieval on all of Karpathy's test split as one task, as public figures are. Needs --data.
track: retrieval
backbone: clip
dataset: {source: karpathy}
eval: {match: pair}
