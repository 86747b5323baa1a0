"""The plain alternative: the library's own float32 forward pass in an ordinary loop.

Hooks add LPI-M's prompts. It has no fusion and no auxiliary losses, so it does a little less than
LPI-P. Every stage routes and evaluates every query again.
"""

from functools import partial

import open_clip
import torch
import torch.nn.functional as F
from sklearn.cluster import KMeans
from transformers import AutoProcessor, OwlViTForObjectDetection, SiglipModel

from benchmark.method import Setup
from benchmark.utils.prefetch import chunks
from methods.lpi_m import LowRankPrompts

_SLOTS, _DEPTH, _EVALUATION_BATCH = 16, 9, 16


class Plain:
    modalities = ("image", "text")

    def __init__(self, settings, model, layers, widths):
        self.settings, self.device = settings, "cuda" if torch.cuda.is_available() else "cpu"
        self.model, self.prompts = model.requires_grad_(False).eval().to(self.device), None
        widths = dict(zip(("image", "text"), widths, strict=True))
        self.setup = Setup(widths, 12, _SLOTS, _DEPTH, frozenset(), {}, {}, {}, False)
        for modality, blocks in zip(("image", "text"), layers, strict=True):
            for layer, block in enumerate(blocks[:_DEPTH]):
                block.register_forward_pre_hook(partial(self._add_prompt, modality, layer))

    def _add_prompt(self, modality, layer, block, inputs):
        if self.prompts is None:
            return None
        hidden, *rest = inputs
        return hidden + F.pad(
            self.prompts[modality][layer], (0, 0, 0, hidden.shape[1] - _SLOTS)
        ), *rest

    def new_expert(self):
        return LowRankPrompts(self.setup, rank=4).to(self.device)

    def train(self, expert, examples):
        optimizer = torch.optim.AdamW(expert.parameters(), 1e-3)
        for batch in chunks(examples, self.settings.batch_size):
            self.prompts = expert.prompts()
            optimizer.zero_grad()
            self.loss(batch).backward()
            optimizer.step()

    @torch.no_grad()
    def batched(self, function, examples, expert=None):
        self.prompts = expert and expert.prompts()
        return torch.cat([function(batch) for batch in chunks(examples, _EVALUATION_BATCH)]).cpu()

    def features(self, modality, examples):
        return F.normalize(self.batched(partial(self.embed, modality), examples))

    def loss(self, batch):
        images, texts = (F.normalize(self.embed(modality, batch)) for modality in self.modalities)
        logits, labels = 100 * images @ texts.T, torch.arange(len(batch), device=self.device)
        return (F.cross_entropy(logits, labels) + F.cross_entropy(logits.T, labels)) / 2

    def outputs(self, modality, examples, expert):
        return self.batched(partial(self.embed, modality), examples, expert)

    def run(self, dataset):
        """Returns how many outputs it computed."""
        experts, keys, tested, computed = [], {m: [] for m in self.modalities}, [], 0
        for task in dataset.tasks:
            experts.append(self.new_expert())
            self.train(experts[-1], examples := dataset.splits["train"][task])
            tested += dataset.splits["test"][task]
            for modality in self.modalities:
                centres = (
                    KMeans(5, n_init=10).fit(self.features(modality, examples)).cluster_centers_
                )
                keys[modality].append(torch.tensor(centres).float())
                distances = torch.cdist(
                    self.features(modality, tested), torch.cat(keys[modality]), p=1
                )
                routes = (distances.argmin(1) // 5).tolist()
                for route in set(routes):
                    routed = [e for e, own in zip(tested, routes, strict=True) if own == route]
                    computed += len(self.outputs(modality, routed, experts[route]))
        return computed


class PlainClip(Plain):
    def __init__(self, settings):
        model, _, self.preprocess = open_clip.create_model_and_transforms(
            "ViT-B-16-quickgelu", settings.weights
        )
        layers = model.visual.transformer.resblocks, model.transformer.resblocks
        super().__init__(settings, model, layers, (768, 512))

    def embed(self, modality, batch):
        if modality == "text":
            return self.model.encode_text(
                open_clip.tokenize([e.text.words for e in batch]).to(self.device)
            )
        pixels = torch.stack([self.preprocess(example.picture.open()) for example in batch])
        return self.model.encode_image(pixels.to(self.device))


class PlainTransformers(Plain):
    def __init__(self, settings, model, towers, widths):
        self.towers, self.processor = (
            towers,
            AutoProcessor.from_pretrained(settings.model.architecture),
        )
        super().__init__(
            settings,
            model,
            (towers.vision_model.encoder.layers, towers.text_model.encoder.layers),
            widths,
        )

    def inputs(self, modality, batch):
        if modality == "text":
            words = [example.text.words for example in batch]
            return self.processor.tokenizer(
                words, padding="max_length", truncation=True, return_tensors="pt"
            ).to(self.device)
        side = self.settings.model.image_size or self.towers.config.vision_config.image_size
        images, size = (
            [example.picture.open() for example in batch],
            {"height": side, "width": side},
        )
        pixels = self.processor.image_processor(images, size=size, return_tensors="pt").to(
            self.device
        )
        return {**pixels, "interpolate_pos_encoding": True}

    def embed(self, modality, batch):
        features = getattr(self.towers, f"get_{modality}_features")
        return features(**self.inputs(modality, batch)).pooler_output


class PlainSiglip(PlainTransformers):
    def __init__(self, settings):
        model = SiglipModel.from_pretrained(settings.model.architecture)
        super().__init__(settings, model, model, (768, 768))


class PlainOwlVit(PlainTransformers):
    modalities = ("image",)

    def __init__(self, settings):
        model = OwlViTForObjectDetection.from_pretrained(settings.model.architecture)
        super().__init__(settings, model, model.owlvit, (768, 512))

    def detect(self, batch):
        found = self.model(**self.inputs("image", batch), **self.inputs("text", batch))
        return torch.cat([found.pred_boxes, found.logits], dim=-1)

    def loss(self, batch):
        found = self.detect(batch)
        boxes = torch.tensor([e.box for e in batch], device=self.device) / batch[0].picture.size[0]
        boxes[:, :2] += boxes[:, 2:] / 2
        distance, nearest = (found[..., :4] - boxes[:, None]).abs().sum(-1).min(1)
        return F.cross_entropy(found[..., 4], nearest) + distance.mean()

    def outputs(self, modality, examples, expert):
        return self.batched(self.detect, examples, expert)


PLAIN = {"clip": PlainClip, "siglip": PlainSiglip, "owlvit": PlainOwlVit}
