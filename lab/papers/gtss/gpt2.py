"""GPT-2 from `transformers`, stepped one token per row, with a key-value cache whose window takes gradients."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformers import AttentionInterface, GPT2LMHeadModel
from transformers.pytorch_utils import Conv1D

MAX_PREFIX_TOKENS = 12


class PackedMatmul(torch.autograd.Function):
    """A product with frozen weights prepacked by oneDNN, which is 10% to 50% faster than `@` on few rows."""

    @staticmethod
    def forward(context: Any, rows: Tensor, weight: Tensor, transposed: Tensor, bias: Tensor | None) -> Any:
        context.transposed = transposed
        return torch.ops.mkldnn._linear_pointwise(rows, weight, bias, "none", [], "")

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> Any:
        return torch.ops.mkldnn._linear_pointwise(gradients[0], context.transposed, None, "none", [], ""), *[None] * 3


class FrozenLinear(nn.Module):
    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        super().__init__()
        self.weights = [torch.ops.mkldnn._reorder_linear_weight(w.contiguous(), 64) for w in (weight, weight.T)]
        self.bias = bias

    def forward(self, rows: Tensor) -> Any:
        return PackedMatmul.apply(rows, *self.weights, self.bias)


def dispatch_attention(
    module: Any, query: Tensor, key: Tensor, value: Tensor, _: None, **kwargs: Any
) -> tuple[Tensor, None]:
    return kwargs["attention"](module.layer_idx, query * kwargs["scaling"], key, value).transpose(1, 2), None


AttentionInterface.register("history", dispatch_attention)


class Gpt2Model:
    def __init__(self, name: str) -> None:
        self.model = GPT2LMHeadModel.from_pretrained(
            name, dtype=torch.float32, attn_implementation="history", activation_function="gelu_pytorch_tanh"
        ).requires_grad_(False)
        self.config: Any = self.model.config
        self.model.set_submodule("lm_head", FrozenLinear(self.model.lm_head.weight, None))
        for path in [path for path, module in self.model.named_modules() if isinstance(module, Conv1D)]:
            weight, bias = self.model.get_submodule(path).parameters()
            self.model.set_submodule(path, FrozenLinear(weight.T, bias))
        self._prefix_cache: dict[tuple[int, ...], Tensor] = {}

    def get_prefix_kv(self, tokens: tuple[int, ...]) -> Tensor:
        """Return the keys and values of `tokens`, indexed [layer, keys or values, head, position, coordinate]."""
        if tokens not in self._prefix_cache:
            layers = []

            def compute_attention(_: int, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
                layers.append(torch.cat([key, value]))
                return nn.functional.scaled_dot_product_attention(query, key, value, is_causal=True, scale=1)

            self.model.transformer(torch.tensor([tokens]), use_cache=False, attention=compute_attention)
            self._prefix_cache[tokens] = torch.stack(layers)
        return self._prefix_cache[tokens]


class KVHistory:
    """The keys and values of a batch of texts. The first `width` positions are its window.

    Floats depend on the shapes that they are computed in, so no shape here depends on what any row holds:
    attention runs over MAX_PREFIX_TOKENS positions and one more each step, whatever the prefixes.
    """

    def __init__(self, gpt2: Gpt2Model, prefixes: Sequence[tuple[int, ...]], steps: int, width: int = 0) -> None:
        self.gpt2, self.width, self.span = gpt2, width, MAX_PREFIX_TOKENS
        layers, _, heads, _, size = gpt2.get_prefix_kv(prefixes[0]).shape
        # NumPy's zeros take no memory until they are written.
        self.store = torch.from_numpy(np.zeros((layers, 2, len(prefixes), heads, self.span + steps, size), np.float32))
        for row, tokens in enumerate(prefixes):
            self.store[:, :, row, :, : len(tokens)] = gpt2.get_prefix_kv(tokens)
        self.lengths = torch.tensor([len(tokens) for tokens in prefixes])

    @property
    def window(self) -> Tensor:
        """A view of the positions that PPLM moves, indexed [layer, keys or values, row, head, position, coordinate]."""
        return self.store[..., : self.width, :]

    def truncate_batch(self, rows: int) -> None:
        self.store, self.lengths = self.store[:, :, :rows], self.lengths[:rows]

    def peek_log_probs(self, tokens: Tensor, window: Sequence[Tensor], new_kv: list[Tensor] | None = None) -> Tensor:
        """Return the next-token log-probabilities after `tokens`, with `window` replacing the cache's window."""
        unused = torch.arange(self.span) >= self.lengths[:, None]
        mask = torch.cat([unused[:, self.width :], unused[:, : self.width], torch.zeros_like(unused[:, :1])], 1)

        def compute_attention(layer: int, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
            if new_kv is not None:
                new_kv.append(torch.stack([key, value]))
            # Only the window and the new token are joined: the rest is neither copied nor given a gradient.
            keys, values = self.store[layer, ..., self.width : self.span, :]
            near_keys, near_values = (torch.cat(pair, 2) for pair in zip(window[layer], (key, value), strict=True))
            scores = torch.cat([query @ keys.mT, query @ near_keys.mT], 3).masked_fill(mask[:, None, None], -np.inf)
            far, near = scores.softmax(3).tensor_split([self.span - self.width], 3)
            return torch.add(far @ values, near @ near_values)

        logits: Tensor = self.gpt2.model(
            tokens[:, None], position_ids=self.lengths[:, None], use_cache=False, attention=compute_attention
        ).logits
        return logits[:, 0].log_softmax(1)

    def append_tokens(self, tokens: Tensor) -> Tensor:
        """Append `tokens` to the cache, and return the next-token log-probabilities."""
        new_kv: list[Tensor] = []
        log_probs = self.peek_log_probs(tokens, self.window.unbind(), new_kv)
        self.store[:, :, torch.arange(len(tokens)), :, self.lengths] = torch.stack(new_kv)[..., 0, :].movedim(2, 0)
        self.lengths, self.span = self.lengths + 1, self.span + 1
        return log_probs
