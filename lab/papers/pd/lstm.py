"""The paper's generator: a 3-layer LSTM over words."""

import random
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, linear
from torch.nn.utils.rnn import pad_sequence

from lab.papers.pd.corpus import Sentence

LAYER_COUNT = 3
END_TOKEN = 0  # the terminator, which is also fed before a sentence's first word
PADDING = -1
BATCH_SIZE = 32
PEAK_LEARNING_RATE = 0.008
WARM_UP_STEPS = 50
DROPOUT = 0.15
WEIGHT_DECAY = 0.1

LstmState = tuple[Tensor, Tensor]  # each [layer, sentence, coordinate]


class Lstm(nn.Module):
    """Ties the output layer to the embeddings, because a small corpus cannot train them separately."""

    def __init__(self, words: Sequence[str], width: int) -> None:
        super().__init__()
        self.words = ["", *words]
        self.tokens = {word: token for token, word in enumerate(self.words)}
        self.vectors = nn.Embedding(len(self.words), width)
        self.layers = nn.LSTM(width, width, LAYER_COUNT, batch_first=True)
        self.dropout = nn.Dropout(DROPOUT)
        self.bias = nn.Parameter(torch.zeros(len(self.words)))
        nn.init.normal_(self.vectors.weight, std=0.1)
        for name, weight in self.layers.named_parameters():
            if name.startswith("weight_ih"):  # PyTorch's default lets the input fade out before the third layer
                nn.init.normal_(weight, std=3 / width**0.5)

    def create_state(self, batch_size: int) -> LstmState:
        zeros = self.bias.new_zeros(LAYER_COUNT, batch_size, self.layers.hidden_size)
        return zeros, zeros.clone()

    @torch.no_grad()
    def run_step(self, tokens: Sequence[int], state: LstmState) -> tuple[np.ndarray, LstmState]:
        """Feed each sentence one token, for the probabilities of its next. The terminator clears its state."""
        column = torch.tensor(tokens)[:, None]
        hidden, state = self.layers(
            self.vectors(column), (state[0] * (column != END_TOKEN), state[1] * (column != END_TOKEN))
        )
        return self._compute_logits(hidden[:, 0]).softmax(1).numpy(), state

    def compute_losses(self, sentences: Sequence[Sentence]) -> Tensor:
        """Return the loss in nats for each word and terminator, concatenated over `sentences`."""
        rows = [
            torch.tensor([END_TOKEN, *(self.tokens[word] for word in sentence), END_TOKEN]) for sentence in sentences
        ]
        padded = pad_sequence(rows, batch_first=True, padding_value=PADDING)
        hidden, _ = self.layers(self.dropout(self.vectors(padded[:, :-1].clamp(min=END_TOKEN))))
        mask = padded[:, 1:] != PADDING
        return cross_entropy(self._compute_logits(self.dropout(hidden[mask])), padded[:, 1:][mask], reduction="none")

    @torch.no_grad()
    def compute_perplexities(self, sentences: Sequence[Sentence]) -> list[float]:
        return [
            float(nats.mean().exp())
            for batch in _split_batches(sentences)
            for nats in torch.split(self.compute_losses(batch), [len(sentence) + 1 for sentence in batch])
        ]

    def _compute_logits(self, hidden: Tensor) -> Tensor:
        return linear(hidden, self.vectors.weight, self.bias)


def train_model(model: Lstm, sentences: Sequence[Sentence], epochs: int) -> Iterator[float]:
    """Train `model`, yielding each epoch's loss. The bias is initialized to the log word frequencies."""
    counts = Counter(chain.from_iterable(sentences)) + Counter({model.words[END_TOKEN]: len(sentences)})
    model.bias.data = torch.tensor([(counts[word] + 1) / counts.total() for word in model.words]).log()
    matrices, biases = ([weight for weight in model.parameters() if weight.dim() == n] for n in (2, 1))
    groups = [{"params": matrices, "weight_decay": WEIGHT_DECAY}, {"params": biases, "weight_decay": 0}]
    optimizer = torch.optim.AdamW(groups, PEAK_LEARNING_RATE, fused=True)
    steps = epochs * len(_split_batches(sentences))
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda i: min((i + 1) / WARM_UP_STEPS, 1 - i / steps))
    batch_tokens = counts.total() * BATCH_SIZE / len(sentences)
    rng = random.Random(0)
    model.train()
    for _ in range(epochs):
        nats = 0.0
        # Batches of mixed lengths: one of a single length would teach the model to end there.
        for batch in _split_batches(rng.sample(sentences, len(sentences))):
            loss = model.compute_losses(batch).sum()
            optimizer.zero_grad()
            torch.autograd.backward(loss / batch_tokens)
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            schedule.step()
            nats += loss.item()
        yield nats / counts.total()
    model.eval()


def _split_batches(sentences: Sequence[Sentence]) -> list[Sequence[Sentence]]:
    return [sentences[i : i + BATCH_SIZE] for i in range(0, len(sentences), BATCH_SIZE)]
