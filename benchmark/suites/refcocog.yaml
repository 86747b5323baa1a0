# Grounding on RefCOCOg. Needs --data.
track: grounding
backbone: glip
dataset: {source: refcocog}
