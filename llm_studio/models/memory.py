"""The memory that one training pass takes, from a model's sizes. Nothing here imports torch.

The terms follow the tensors that are alive at the pass's two peaks: in the head, and in one layer's backward pass.
tests/scoring/test_meta_device.py holds their sum against a tracked run.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

HEAD_SLICE = 8192  # Tokens of the vocabulary that a GPU scores at a time.
TRAINED_HEAD_ROWS = 1024  # Answer tokens at a time, for a head that is trained, has a bias or is soft-capped.


@dataclass(frozen=True)
class Shape:
    layers: int
    hidden: int
    queries: int  # The width of all query heads together.
    keys: int
    feed_forward: int  # For experts, the width of those that a token takes.
    vocabulary: int

    @classmethod
    def of(cls, config: Any) -> "Shape":
        """From a model's text config. A size that it does not name gets its usual proportion.

        Where the layers differ, they count as the middle one does.
        """
        if config.is_heterogeneous:
            config = config.per_layer_config[config.num_hidden_layers // 2]

        def size(*names: str, usual: int) -> int:
            found = next(filter(None, (getattr(config, name, None) for name in names)), usual)
            return max(found) if isinstance(found, list) else found

        hidden, heads = size("hidden_size", usual=1024), size("num_attention_heads", usual=1)
        width = size("head_dim", usual=hidden // heads)
        expert = size("moe_intermediate_size", "intermediate_size", "d_ff", usual=4 * hidden)
        return cls(
            layers=size("num_hidden_layers", usual=24),
            hidden=hidden,
            queries=heads * width,
            keys=size("num_key_value_heads", usual=heads) * width,
            feed_forward=expert * size("num_experts_per_tok", usual=1),
            vocabulary=size("vocab_size", usual=hidden),
        )


class Load(NamedTuple):
    """What a micro-batch holds, in tokens."""

    tokens: int
    answers: int
    paths: int  # The keys that the one attention call gathers: every sequence in full. 0 without that call.


@dataclass(frozen=True)
class PassMemory:
    shape: Shape
    size: int  # Of a number, in bytes.
    kept: float  # The bytes a token that all the layers keep for the backward pass.
    head: str = "frozen"  # frozen, in_rows or stock: how the logits are formed.
    trains_all: bool = False

    @classmethod
    def planned(cls, shape: Shape, size: int, *, trains_all: bool) -> "PassMemory":
        """For a model that is not loaded. A run measures `kept` instead."""
        kept = size * (4 * shape.hidden + 2 * (shape.queries + shape.keys + shape.feed_forward))
        if trains_all:  # The stock layers keep more, and their norms compute in fp32.
            kept += (16 + size) * shape.hidden + 2 * size * shape.feed_forward
        return cls(shape, size, kept * shape.layers, "in_rows" if trains_all else "frozen", trains_all)

    def peak(self, load: Load, *, checkpointing: bool) -> float:
        """Besides the weights, their gradients and the optimizer's state."""
        shape, a_layer = self.shape, self.kept / self.shape.layers * load.tokens
        if not checkpointing:
            return self.kept * load.tokens + max(self._in_head(load), self._in_layer(load))
        inputs = shape.layers * shape.hidden * (4 if self.trains_all else self.size) * load.tokens
        return inputs + max(self._in_head(load), a_layer + self._in_layer(load))

    @property
    def expanded_matrix(self) -> int:
        """A quantized matrix is expanded for each product."""
        return self.size * self.shape.hidden * self.shape.feed_forward

    def gathered(self, in_layers: int, outside: int) -> float:
        """For a sharded model with so many parameters: a layer runs while the next arrives, through a buffer.

        Trained weights have their gradients whole too, and then in fp32 while they are summed.
        """
        layer = in_layers / self.shape.layers
        return 3 * self.size * layer + self.trains_all * ((self.size + 4) * layer + (2 * self.size + 4) * outside)

    def _in_head(self, load: Load) -> float:
        shape, size = self.shape, self.size
        states = 2 * size * shape.hidden * load.tokens
        if self.head == "stock":
            return states + shape.vocabulary * (size * load.tokens + 12 * load.answers)
        if self.head == "in_rows":
            return states + 16 * shape.vocabulary * min(load.answers, TRAINED_HEAD_ROWS)
        return states + load.answers * ((8 + size) * min(shape.vocabulary, HEAD_SLICE) + (4 + size) * shape.hidden)

    def _in_layer(self, load: Load) -> float:
        """The flash kernel's backward pass has the keys' and values' gradients once for each query head."""
        shape, size = self.shape, self.size
        feed_forward = size * (4 * shape.feed_forward + 2 * shape.hidden) * load.tokens
        freed = 2 * size * (shape.feed_forward + shape.hidden) * load.tokens  # The feed-forward layer is done by then.
        gathered = size * (4 * shape.keys + 2 * shape.queries) * load.paths
        attention = ((4 + 2 * size) * shape.queries + size * shape.hidden) * load.tokens
        return max(feed_forward, gathered + attention - freed)
