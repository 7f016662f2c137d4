"""PPLM's bag-of-words control (the paper's equations 6 and 7): gradient steps on the key-value history."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from lab.papers.gtss.gpt2 import Gpt2Model, KVHistory

STEP_SIZE = 0.03
ITERATIONS = 3
GAMMA = 1.5
KL_SCALE = 0.01
FUSION_WEIGHT = 0.95
WINDOW_SIZE = 5  # the history's first positions, as in PPLM's published code; its paper says the last


@dataclass(frozen=True)
class EncodedPrompt:
    """A text's beginning, at least two tokens, and the tokens of each bag that steers it."""

    tokens: tuple[int, ...]
    bags: tuple[tuple[int, ...], ...] = ()


class PplmBatch:
    """Texts generated in lockstep. Either all or none of them have bags."""

    def __init__(self, gpt2: Gpt2Model, prompts: Sequence[EncodedPrompt], steps: int) -> None:
        prefixes = [prompt.tokens[:-1] for prompt in prompts]
        self.unsteered = KVHistory(gpt2, prefixes, steps)
        self.steered = KVHistory(gpt2, prefixes, steps, WINDOW_SIZE) if prompts[0].bags else None
        bags = [(row, bag) for row, prompt in enumerate(prompts) for bag in prompt.bags]
        self.bag_rows = torch.tensor([row for row, _ in bags], dtype=torch.long)
        self.bag_masks = torch.zeros(len(bags), gpt2.config.vocab_size)
        for members, (_, bag) in zip(self.bag_masks, bags, strict=True):
            members[list(bag)] = 1
        self.norms = torch.full((gpt2.config.n_layer, len(prompts)), 1e-15)

    def append_tokens(self, tokens: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
        """Return the unsteered and steered log-probabilities after `tokens`. Rows beyond `len(tokens)` are dropped."""
        last = torch.tensor(tokens)
        self.unsteered.truncate_batch(len(tokens))
        unsteered = self.unsteered.append_tokens(last)
        if self.steered is None:
            return unsteered.numpy(), unsteered.numpy()
        self.steered.truncate_batch(len(tokens))
        for _ in range(ITERATIONS):
            self._take_gradient_step(self.steered, last, unsteered)
        fused = FUSION_WEIGHT * self.steered.append_tokens(last) + (1 - FUSION_WEIGHT) * unsteered
        return unsteered.numpy(), fused.log_softmax(1).numpy()

    def _take_gradient_step(self, history: KVHistory, last: Tensor, unsteered: Tensor) -> None:
        """Move `history.window` in place towards the bags' words, scaled by each layer's largest gradient so far."""
        window = [layer.clone().requires_grad_() for layer in history.window]
        log_probs = history.peek_log_probs(last, window)
        probabilities, active = log_probs.exp(), self.bag_rows < len(last)
        bag_mass = (probabilities[self.bag_rows[active]] * self.bag_masks[active]).sum(1)
        loss = KL_SCALE * (probabilities * (log_probs - unsteered)).sum() - bag_mass.log().sum()
        gradients = torch.autograd.grad(loss, window)
        for layer, gradient, norms in zip(history.window, gradients, self.norms[:, : len(last)], strict=True):
            torch.maximum(norms, gradient.transpose(0, 1).flatten(1).norm(dim=1), out=norms)
            layer -= gradient * (STEP_SIZE / norms.double() ** GAMMA).float()[:, None, None, None]
