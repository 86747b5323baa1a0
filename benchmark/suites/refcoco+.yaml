# Grounding on RefCOCO+. Needs --data.
track: grounding
backbone: glip
dataset: {source: refcoco+}
