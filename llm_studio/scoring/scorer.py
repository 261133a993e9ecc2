"""Sequences -> each answer's summed log-probability. Objectives see nothing else of the model."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from peft.tuners.lora import LoraLayer
from torch import Tensor, nn

from llm_studio.encoding.chat_format import ChatFormat
from llm_studio.encoding.model_inputs import padded_inputs
from llm_studio.encoding.tokens import Tokens
from llm_studio.models.adapters import unwrapped
from llm_studio.models.parts import rope_switch
from llm_studio.scoring import attention
from llm_studio.scoring.head import Head, score_logits
from llm_studio.scoring.layouts import PADDED, SHARED, Layout
from llm_studio.scoring.packing import as_tensor, pack


class Scores(NamedTuple):
    """One entry a sequence, in fp32."""

    logp: Tensor
    logit: Tensor  # The mean over the answer's positions.
    aux: Tensor  # The routers' balance loss; 0 for a dense model.


class Scorer(nn.Module):
    """Starts as the model's stock forward pass; `enable_fast_paths` turns on each one that proves equal to it."""

    def __init__(
        self,
        model: Any,
        chat: ChatFormat,
        autocast: Callable[[], AbstractContextManager[Any]] = nullcontext,
        router_weight: float | Literal["model"] = 0.0,
    ) -> None:
        super().__init__()
        self.model, self.chat, self.autocast = model, chat, autocast
        self.layout: Layout = PADDED
        self.head: Head | None = None
        self.choice = attention.Choice(with_varlen=False)
        base = unwrapped(model)
        self.device = base.device
        self._stock_attention = base.config._attn_implementation
        self._balance = getattr(sys.modules[type(base).__module__], "load_balancing_loss_func", None)
        self.can_balance = self._balance is not None and hasattr(base, "num_experts_per_tok")
        weight = getattr(base, "router_aux_loss_coef", 0.0) if router_weight == "model" else router_weight
        self.aux_weight: float = weight if self.can_balance else 0.0
        self._rope_switch = rope_switch(base.config)
        self._dropouts = [module.lora_dropout for module in model.modules() if isinstance(module, LoraLayer)]

    def use_head(self, head: Head | None) -> None:
        self.head = head

    def use_varlen(self, on: bool) -> None:
        self.choice = attention.Choice(with_varlen=on)

    @property
    def attention_taken(self) -> str:
        """In words, for the passes so far."""
        if self.layout is SHARED:
            return " and ".join(sorted(self.choice.taken))
        return f"the model's own ({self._stock_attention})"

    def use_layout(self, layout: Layout) -> None:
        self.layout = layout
        wanted = attention.NAME if layout is SHARED else self._stock_attention
        base = unwrapped(self.model)
        if base.config._attn_implementation != wanted:
            base.set_attn_implementation(wanted)

    @contextmanager
    def stock_attention(self) -> Iterator[None]:
        layout = self.layout
        self.use_layout(PADDED)
        try:
            yield
        finally:
            self.use_layout(layout)

    def use_dropout(self, on: bool) -> None:
        for dropout in self._dropouts:
            dropout.train(on)

    def forward(self, batch: Sequence[Tokens]) -> Scores:
        score, groups = self._shared if self.layout is SHARED else self._padded, self._passes(batch)
        with self.autocast():
            parts = [score([batch[place] for place in group]) for group in groups]
        if len(parts) == 1:
            return parts[0]
        order = as_tensor(np.argsort(np.concatenate(groups)), self.device)
        return Scores(*(torch.cat(field)[order] for field in zip(*parts, strict=True)))

    def _passes(self, batch: Sequence[Tokens]) -> list[list[int]]:
        """The places of the sequences that can share a forward pass."""
        places = range(len(batch))
        if any(tokens.pictures for tokens in batch):  # Pixels of different shapes do not stack.
            return [[place] for place in places]
        is_long = [len(tokens) > (self._rope_switch or len(tokens)) for tokens in batch]
        return [[place for place in places if is_long[place] == side] for side in sorted(set(is_long))]

    def _shared(self, batch: Sequence[Tokens]) -> Scores:
        # The last token counts toward the routers' loads, and toward the length at which the frequencies switch.
        packed = pack(batch, self.device, feed_last=bool(self.aux_weight or self._rope_switch))
        inputs: dict[str, Any] = {"input_ids": packed.ids, "position_ids": packed.positions, "tree": packed.tree}
        inputs["choice"] = self.choice
        # Without a mask, transformers would read the positions as separate sequences.
        inputs["attention_mask"] = torch.ones_like(packed.ids)
        reads = [places[len(t.prompt) - 1 : len(t) - 1] for t, places in zip(batch, packed.places, strict=True)]
        return self._score(batch, inputs, reads, packed.places)

    def _padded(self, batch: Sequence[Tokens]) -> Scores:
        inputs, reads = padded_inputs(batch, self.chat, unwrapped(self.model))
        width = inputs["input_ids"].shape[1]
        return self._score(batch, inputs, reads, [row * width + np.arange(len(t)) for row, t in enumerate(batch)])

    def _score(
        self, batch: Sequence[Tokens], inputs: dict[str, Any], reads: list[np.ndarray], places: list[np.ndarray]
    ) -> Scores:
        """`reads` are the flat positions that predict each answer's tokens; `places` are those of all its tokens."""
        wanted = np.stack([np.concatenate(reads), np.concatenate([tokens.answer for tokens in batch])])
        distinct, inverse = np.unique(wanted, axis=1, return_inverse=True)
        positions, targets = as_tensor(distinct, self.device)
        if self.aux_weight:
            inputs["output_router_logits"] = True
        with self._head_input() as hidden:
            output = self.model(**inputs, use_cache=False)
        if self.head:
            logp, logit = self.head.score(hidden[0].flatten(0, -2)[positions], targets)
        else:
            logp, logit = score_logits(output.logits.flatten(0, -2)[positions], targets)
        sizes = np.array([len(tokens.answer) for tokens in batch])
        order = as_tensor(inverse.reshape(-1), self.device)
        owners = as_tensor(np.repeat(np.arange(len(batch)), sizes), self.device)
        logp, logit = (values.new_zeros(len(batch)).index_add(0, owners, values[order]) for values in (logp, logit))
        aux = self._aux(output.router_logits, places) if self.aux_weight else torch.zeros_like(logit)
        return Scores(logp, logit / as_tensor(sizes, self.device), aux)

    @contextmanager
    def _head_input(self) -> Iterator[list[Tensor]]:
        """Catches what the model hands to its head, and lets the head see a single position."""
        caught: list[Tensor] = []

        def catch(_: nn.Module, arguments: tuple[Tensor, ...]) -> tuple[Tensor]:
            caught.append(arguments[0])
            # With the whole row's strides, torch would copy the head's weights for a batched product.
            return (arguments[0][:, :1].detach().clone(memory_format=torch.contiguous_format),)

        with self.head.layer.register_forward_pre_hook(catch) if self.head else nullcontext():
            yield caught

    def _aux(self, router_logits: tuple[Tensor, ...], places: list[np.ndarray]) -> Tensor:
        """The model's own balance loss on each sequence alone, so that it depends on neither layout nor batching."""
        assert self._balance is not None
        top = unwrapped(self.model).num_experts_per_tok
        chosen = ([layer[as_tensor(rows, self.device)] for layer in router_logits] for rows in places)
        return torch.stack([self._balance(tuple(layers), layers[0].shape[-1], top) for layers in chosen]).float()
