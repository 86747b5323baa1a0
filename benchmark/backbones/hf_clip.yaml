# Any CLIPModel of transformers, by hub name or folder, for retrieval.
extends: clip
track: retrieval
ignores: [model.tokenizer, model.annotated_spans]
model: {architecture: openai/clip-vit-base-patch16}
