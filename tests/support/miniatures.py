"""A three-layer CLIP with seeded weights."""

import json

from tests.support.seeded import save_clip

CLIP_NAME = "ViT-miniature-quickgelu"


def save_miniature_clip(folder):
    """Also registers its name with open_clip, for this process."""
    import open_clip

    vision = {"image_size": 96, "layers": 3, "width": 64, "head_width": 32, "patch_size": 16}
    text = {"context_length": 77, "vocab_size": 49408, "width": 32, "heads": 2, "layers": 3}
    config = {"embed_dim": 24, "quick_gelu": True, "vision_cfg": vision, "text_cfg": text}
    (folder / f"{CLIP_NAME}.json").write_text(json.dumps(config))
    open_clip.add_model_config(folder / f"{CLIP_NAME}.json")
    return save_clip(folder / "open_clip_model.safetensors", CLIP_NAME)
