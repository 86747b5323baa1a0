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


def save_for_transformers(original, folder):
    """An open_clip model's weights and vocabulary, as those of a CLIPModel."""
    import open_clip
    from transformers import CLIPConfig, CLIPImageProcessorPil, CLIPModel, CLIPTokenizer

    def described(encoder):
        return {
            "hidden_size": encoder.width,
            "intermediate_size": 4 * encoder.width,
            "num_hidden_layers": len(encoder.resblocks),
            "num_attention_heads": encoder.resblocks[0].attn.num_heads,
        }

    visual = original.visual
    side = visual.image_size[0]
    sizes = {"image_size": side, "patch_size": visual.patch_size[0]}
    config = CLIPConfig(
        text_config=described(original.transformer),
        vision_config=described(visual.transformer) | sizes,
        projection_dim=visual.proj.shape[1],
    )
    model = CLIPModel(config)
    vision, text = model.vision_model, model.text_model
    vision.embeddings.class_embedding = visual.class_embedding
    vision.embeddings.patch_embedding = visual.conv1
    vision.embeddings.position_embedding.weight = visual.positional_embedding
    vision.pre_layrnorm, vision.post_layernorm = visual.ln_pre, visual.ln_post
    text.embeddings.token_embedding = original.token_embedding
    text.embeddings.position_embedding.weight = original.positional_embedding
    text.final_layer_norm = original.ln_final
    model.visual_projection.weight.data = visual.proj.data.T.contiguous()
    model.text_projection.weight.data = original.text_projection.data.T.contiguous()
    model.logit_scale = original.logit_scale
    layers = [*vision.encoder.layers, *text.encoder.layers]
    blocks = [*visual.transformer.resblocks, *original.transformer.resblocks]
    for layer, block in zip(layers, blocks, strict=True):
        layer.layer_norm1, layer.layer_norm2 = block.ln_1, block.ln_2
        layer.mlp.fc1, layer.mlp.fc2 = block.mlp.c_fc, block.mlp.c_proj
        attention = layer.self_attn
        attention.out_proj.load_state_dict(block.attn.out_proj.state_dict())
        for third, linear in enumerate((attention.q_proj, attention.k_proj, attention.v_proj)):
            linear.weight.data = block.attn.in_proj_weight.data.chunk(3)[third].clone()
            linear.bias.data = block.attn.in_proj_bias.data.chunk(3)[third].clone()
    model.save_pretrained(folder)

    tokenizer = open_clip.SimpleTokenizer()
    names = {"<start_of_text>": "<|startoftext|>", "<end_of_text>": "<|endoftext|>"}
    vocabulary = {names.get(word, word): n for word, n in tokenizer.encoder.items()}
    CLIPTokenizer(vocabulary, list(tokenizer.bpe_ranks)).save_pretrained(folder)
    CLIPImageProcessorPil(size=side, crop_size=side).save_pretrained(folder)
    return folder
