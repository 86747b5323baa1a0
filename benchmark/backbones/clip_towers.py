"""How slots enter CLIP's towers, whichever library holds its layers."""

from abc import abstractmethod

from torch import Tensor

from benchmark.backbones.towers import CausalTextTower, Stream, Tokens, Tower


class ClipImageTower(Tower):
    quiet_slots: bool

    @abstractmethod
    def embed_patches(self, inputs: Tensor) -> Tensor:
        """The class token and the patches, with their positions, before the first LayerNorm."""

    def embed(self, inputs: Tensor, inserted: int) -> Stream:
        stream = Stream(self.with_slots(self.embed_patches(inputs), inserted), inserted)
        return self._quieted(stream) if self.quiet_slots else stream


class ClipTextTower(CausalTextTower):
    quiet_slots: bool

    @abstractmethod
    def embed_words(self, ids: Tensor) -> Tensor:
        """Without their positions, which the first layer adds."""

    def room(self, inserted: int) -> int:
        return self.limit if self.quiet_slots else self.limit - inserted

    def embed(self, inputs: Tokens, inserted: int) -> Stream:
        stream = self.first_stream(self.embed_words(inputs.ids), inputs, inserted)
        return self._quieted(stream) if self.quiet_slots else stream

    def with_positions(self, stream: Stream, table: Tensor) -> Tensor:
        """Slots take positions too, even those that a prompt has overwritten, unless quiet."""
        if self.quiet_slots:
            table = self.with_slots(table[None], stream.inserted)[0]
        return stream.hidden + table[: stream.hidden.shape[1]]
