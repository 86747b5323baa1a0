"""The best alternative: transformers and peft in an ordinary loop, in the run's own precision.

It does what a careful user would: text is padded only to its batch's longest, threads load the
images ahead, AdamW is fused, and the frozen model's features and each expert's embeddings are
computed once. A whole run gives the same measures as ours.

    python -m speed.peft_peer METHOD DATA [SETTING=VALUE ...]    # a run of `domains`, beside ours
"""

import random
import sys
import tempfile
import time
from contextlib import nullcontext
from functools import partial
from pathlib import Path

import open_clip
import torch
import torch.nn.functional as F
from peft import LoraConfig, get_peft_model
from sklearn.cluster import KMeans
from transformers import CLIPModel, CLIPProcessor

from benchmark.backbones.clip import Clip
from benchmark.compute.runtime import Runtime
from benchmark.config.resolve import resolve
from benchmark.data.examples import tower_input
from benchmark.engine import launch
from benchmark.engine.run_data import RunData
from benchmark.engine.training import learning_rate
from benchmark.runs.recall import summary_rows
from benchmark.utils import process
from benchmark.utils.prefetch import chunks, prefetched
from benchmark.utils.storage import Cache
from tests.support.miniatures import save_for_transformers

_MODALITIES = ("image", "text")
_EVALUATION_BATCH = 64


def converted_weights(settings, folder):
    """The run's own CLIP, in transformers' form."""
    name = settings.model.architecture.partition("/")[0]
    return save_for_transformers(
        open_clip.create_model(name, str(Clip.locate(settings)[0])), folder
    )


class Peer:
    """The method is `finetune`, or a LoRA: on all layers, or on the last `options.layers`."""

    def __init__(self, settings, folder):
        self.settings = settings
        self.runtime = Runtime(settings.device, settings.precision)
        self.is_lora = "rank" in settings.options
        # Whole weights that are trained must stay in float32.
        dtype = self.runtime.dtype if self.is_lora else torch.float32
        self.clip = CLIPModel.from_pretrained(folder, dtype=dtype).to(self.runtime.device)
        self.clip.logit_scale.requires_grad_(False)
        self.processor = CLIPProcessor.from_pretrained(folder)
        self.adapters = None
        self.keys = {modality: [] for modality in _MODALITIES}
        self.known = {}  # embeddings, by expert and item

    def begin(self, task):
        if not self.is_lora:
            self.known.clear()
            return
        layers = self.clip.config.vision_config.num_hidden_layers
        last = range(layers - self.settings.options.get("layers", layers), layers)
        targets = rf".*layers\.({'|'.join(map(str, last))})\.self_attn\.(q|k|v|out)_proj"
        rank = self.settings.options["rank"]
        config = LoraConfig(r=rank, lora_alpha=rank, target_modules=targets)
        if self.adapters is None:
            self.adapters = get_peft_model(self.clip, config, str(task))
        else:
            self.adapters.add_adapter(str(task), config)
        self.adapters.set_adapter(str(task))

    def inputs(self, modality, examples):
        if modality == "image":
            images = [example.picture.open(224) for example in examples]
            prepared = self.processor(images=images, return_tensors="pt")
        else:
            words = [example.text.words for example in examples]
            cut = {"padding": True, "truncation": True, "max_length": 77}
            prepared = self.processor(text=words, **cut, return_tensors="pt")
        return self.runtime.pin(dict(prepared))

    def embed(self, modality, inputs):
        narrow = self.runtime.dtype != torch.float32
        with torch.autocast(
            self.runtime.device.type, self.runtime.dtype if narrow else None, narrow
        ):
            features = getattr(self.clip, f"get_{modality}_features")(**self.runtime.upload(inputs))
        return F.normalize(features.pooler_output.float())

    def train(self, examples):
        """One text of each image in an epoch. Returns the last loss."""
        settings = self.settings
        parameters = [p for p in self.clip.parameters() if p.requires_grad]
        optimizer = torch.optim.AdamW(parameters, weight_decay=0, fused=True)
        by_image = {}
        for example in examples:
            by_image.setdefault(example.picture.digest, []).append(example)
        for epoch in range(settings.epochs):
            chosen = [own[epoch % len(own)] for own in by_image.values()]
            batches = chunks(random.Random(epoch).sample(chosen, len(chosen)), settings.batch_size)
            loaded = prefetched(
                lambda batch: [self.inputs(m, batch) for m in _MODALITIES],
                batches,
                self.runtime.workers,
            )
            for step, inputs in enumerate(loaded):
                images, texts = map(self.embed, _MODALITIES, inputs, strict=True)
                logits = self.clip.logit_scale.float().exp() * images @ texts.T
                labels = torch.arange(len(logits), device=logits.device)
                loss = (F.cross_entropy(logits, labels) + F.cross_entropy(logits.T, labels)) / 2
                optimizer.zero_grad()
                loss.backward()
                torch.nn.utils.clip_grad_norm_(parameters, 1, foreach=True)
                optimizer.param_groups[0]["lr"] = learning_rate(settings, epoch, step, len(batches))
                optimizer.step()
        return loss.item()

    @torch.no_grad()
    def embeddings(self, modality, examples, expert):
        """`expert` is a task's number, or None for the model without an adapter."""
        keys = [(expert, modality, tower_input(example, modality)[0]) for example in examples]
        new = {k: e for k, e in zip(keys, examples, strict=True) if k not in self.known}
        if new:
            if expert is not None:
                self.adapters.set_adapter(str(expert))
            is_bare = self.adapters and expert is None
            with self.adapters.disable_adapter() if is_bare else nullcontext():
                batches = chunks(list(new.values()), _EVALUATION_BATCH)
                loaded = prefetched(partial(self.inputs, modality), batches, self.runtime.workers)
                rows = torch.cat([self.embed(modality, inputs) for inputs in loaded]).cpu()
            self.known |= zip(new, rows, strict=True)
        return torch.stack([self.known[key] for key in keys])

    def served(self, modality, examples, routes=None):
        if not self.is_lora:
            return self.embeddings(modality, examples, None)
        if routes is None:
            frozen = self.embeddings(modality, examples, None)
            routes = torch.cdist(frozen, torch.cat(self.keys[modality]), p=1).argmin(1) // 5
        rows = torch.empty(len(examples), self.clip.projection_dim)
        for route in routes.unique().tolist():
            own = (routes == route).nonzero()[:, 0]
            rows[own] = self.embeddings(modality, [examples[row] for row in own], route)
        return rows

    def recall(self, tasks, true_tasks=False, index=None):
        """The mean over tasks of R@1 from text to image, and the images' embeddings."""
        texts = [example for task in tasks for example in task]
        photos = list({example.picture.id: example for example in texts}.values())
        number = {task[0].task: n for n, task in enumerate(tasks)}
        task_of = [torch.tensor([number[e.task] for e in queries]) for queries in (photos, texts)]
        routes = task_of if true_tasks else (None, None)
        images, captions = map(self.served, _MODALITIES, (photos, texts), routes, strict=True)
        scores = captions @ (images if index is None else index).T
        scores.topk(min(10, len(texts)), dim=0)  # Image to text costs the same.
        described = {(e.text.words.casefold(), e.picture.id) for e in texts}
        best = zip(texts, scores.argmax(1), strict=True)
        hits = torch.tensor(
            [(e.text.words.casefold(), photos[n].picture.id) in described for e, n in best]
        )
        by_task = [hits[task_of[1] == n].float().mean().item() for n in range(len(tasks))]
        return 100 * sum(by_task) / len(by_task), images

    def run(self, data):
        """Returns final R@1 from text to image."""
        tests = [data.tasks.splits["test"][task] for task in data.tasks.tasks]
        stale = []
        for stage, task in enumerate(data.tasks.tasks):
            examples = data.tasks.splits["train"][task]
            self.begin(stage)
            self.train(examples)
            for modality in _MODALITIES if self.is_lora else ():
                distinct = {tower_input(e, modality)[0]: e for e in examples}
                frozen = self.embeddings(modality, list(distinct.values()), None)
                centres = KMeans(5, n_init=10).fit(frozen).cluster_centers_
                self.keys[modality].append(torch.tensor(centres).float())
            final, images = self.recall(tests[: stage + 1])
            stale.append(images[sum(map(len, stale)) :])
            self.recall(tests[: stage + 1], true_tasks=True)
            for future in tests[stage + 1 :]:
                self.recall([future])
        self.recall(tests, index=torch.cat(stale))
        for kept in data.retention.values():
            self.recall(list(kept.splits["test"].values()))
        return final


def whole_runs(flags):
    """Ours and then the peer, each from a cold cache and with the loading of the model."""
    with tempfile.TemporaryDirectory() as scratch:
        settings = resolve(flags | {"cache": f"{scratch}/cache", "out": f"{scratch}/run"})
        folder = converted_weights(settings, Path(scratch, "converted"))
        start = time.perf_counter()
        rows = summary_rows(launch.run(settings))
        (final,) = [row.final for row in rows if (row.direction, row.k) == ("t2i", 1)]
        print(f"ours: {time.perf_counter() - start:.1f} s, R@1 {final:.1f}", flush=True)
        start = time.perf_counter()
        data = RunData(settings, Cache(f"{scratch}/peers-cache"), for_training=True)
        final = Peer(settings, folder).run(data)
        print(f"peer: {time.perf_counter() - start:.1f} s, R@1 {final:.1f}", flush=True)


if __name__ == "__main__":
    process.configure()
    method, data, *changes = sys.argv[1:]
    changed = dict(change.split("=") for change in changes)
    whole_runs({"method": method, "suite": "domains", "data": data} | changed)
