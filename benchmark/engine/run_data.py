"""All the data of a run: its tasks, its reference data and its retention sets."""

from benchmark.data.loading import load_dataset
from benchmark.data.other_sets import reference_set, retention_sets
from benchmark.settings import Settings
from benchmark.utils.storage import Cache, digest


class RunData:
    def __init__(self, settings: Settings, cache: Cache, for_training: bool) -> None:
        self.tasks = load_dataset(settings, cache, for_training)
        self.tasks.require_sound(for_training)
        self.reference = reference_set(settings, cache, self.tasks)
        self.retention = retention_sets(settings, cache, self.tasks)

    def digests(self) -> dict[str, str]:
        digests = {f"{split} data": value for split, value in self.tasks.digests().items()}
        if self.reference:
            digests["reference set"] = digest(self.reference.digests())
        for name, dataset in self.retention.items():
            digests[f"retention set {name}"] = digest(dataset.digests())
        return digests
