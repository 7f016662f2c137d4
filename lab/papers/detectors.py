"""Three neural steganalysers, with their papers' layers at a width that a CPU trains in seconds."""

import copy
import random
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum

import torch
from torch import Tensor, nn

from lab.papers.study import Estimate, estimate_proportion

WIDTH = 32  # of word vectors, of each window's features and of the LSTM; the papers use 100 to 300
MAX_KERNEL_SIZE = 7
DROPOUT = 0.5
BATCH_SIZE = 64
LEARNING_RATE = 0.005
MAX_EPOCHS = 30
EARLY_STOP_EPOCHS, EARLY_STOP_STEPS = 2, 60  # training stops when both have passed without improvement
FOLD_COUNT = 5  # one is tested at a time
VALIDATION_DIVISOR = 8  # this fraction (1/8) of the training folds is held out for early stopping
MIN_TEXTS = 10
PADDING, UNKNOWN_WORD = 0, 1

TextPair = tuple[list[str], list[str]]  # the words of a cover text and of a stego text
Example = tuple[list[int], int]


class Detector(StrEnum):
    TS_CSW = "TS-CSW"
    LS_CNN = "LS-CNN"
    TS_BIRNN = "TS-BiRNN"


@dataclass(frozen=True)
class DetectionScore:
    """Stego texts are the positives. `margin` is half the width of the accuracy's 95% interval."""

    accuracy: float
    margin: float
    precision: float
    recall: float
    f1: float
    tested: int

    @property
    def estimate(self) -> Estimate:
        return Estimate(self.accuracy, self.margin)


def tokenize_words(text: str) -> list[str]:
    """Return the lower-case words and the punctuation marks of `text`, as separate tokens."""
    return re.findall(r"\w+(?:'\w+)*|\S", text.lower())


def match_lengths(
    cover: Sequence[str], stego: Sequence[str], length: Callable[[str], int] = lambda text: len(tokenize_words(text))
) -> tuple[list[str], list[str]]:
    """Pair cover and stego texts of equal length, so that length carries no signal. Unpaired texts are dropped."""
    unmatched = defaultdict[int, list[str]](list)
    for text in reversed(cover):
        unmatched[length(text)].append(text)
    pairs = [(partners.pop(), text) for text in stego if (partners := unmatched[length(text)])]
    return [pair[0] for pair in pairs], [pair[1] for pair in pairs]


def evaluate_detector(
    detector: Detector, cover: Sequence[str], stego: Sequence[str], *, cross_validate: bool = False, seed: int = 0
) -> DetectionScore:
    """Train on four fifths and test on the rest: once, or with `cross_validate` until every text has been tested.

    The longer list is cut to the length of the shorter, so chance is 50%. Texts at one index stay in one fold.
    """
    pairs = [(tokenize_words(a), tokenize_words(b)) for a, b in zip(cover, stego, strict=False)]
    if len(pairs) < MIN_TEXTS:
        raise ValueError(f"A detector needs {MIN_TEXTS} texts a side, not {len(pairs)}.")
    rng, outcomes = random.Random(seed), Counter[tuple[int, int]]()
    rng.shuffle(pairs)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        for fold in range(FOLD_COUNT if cross_validate else 1):
            rest = [pair for i, pair in enumerate(pairs) if i % FOLD_COUNT != fold]
            validation_count = -(-len(rest) // VALIDATION_DIVISOR)
            outcomes += _evaluate_fold(
                detector, rest[validation_count:], rest[:validation_count], pairs[fold::FOLD_COUNT], rng
            )
    true_positives, false_positives, tested = outcomes[1, 1], outcomes[0, 1], outcomes.total()
    accuracy, margin = estimate_proportion(true_positives + outcomes[0, 0], tested)
    f1 = 2 * true_positives / (true_positives + false_positives + tested // 2)
    return DetectionScore(
        accuracy,
        margin,
        true_positives / (true_positives + false_positives or 1),
        2 * true_positives / tested,
        f1,
        tested,
    )


class _CnnEncoder(nn.Module):
    """Convolutions with several kernel sizes, max-pooled over the text."""

    def __init__(self, sizes: Sequence[int]) -> None:
        super().__init__()
        self.convolutions = nn.ModuleList(nn.Conv1d(WIDTH, WIDTH, size) for size in sizes)

    def forward(self, vectors: Tensor, lengths: Tensor) -> Tensor:
        channels = vectors.transpose(1, 2).contiguous()
        return torch.cat([convolve(channels).max(2).values for convolve in self.convolutions], 1).relu()


class _BiLstmEncoder(nn.Module):
    """Two layers of bidirectional LSTM, and each direction's state at the end of its run."""

    def __init__(self) -> None:
        super().__init__()
        self.lstm = nn.LSTM(WIDTH, WIDTH, num_layers=2, bidirectional=True, batch_first=True)
        for name, bias in self.lstm.named_parameters():
            if name.startswith("bias_ih"):  # open forget gates, or a long text's middle never reaches the ends
                nn.init.constant_(bias[WIDTH : 2 * WIDTH], 3)

    def forward(self, vectors: Tensor, lengths: Tensor) -> Tensor:
        states, _ = self.lstm(vectors)
        return torch.cat([states[torch.arange(len(states)), lengths - 1, :WIDTH], states[:, 0, WIDTH:]], 1)


class _Classifier(nn.Module):
    def __init__(self, detector: Detector, vocab_size: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(vocab_size, WIDTH)
        nn.init.normal_(self.embedding.weight, std=0.1)
        self.features: nn.Module
        match detector:
            case Detector.TS_CSW:  # Yang, Huang and Zhang, 2020
                self.features, fusion, size = _CnnEncoder((3, 4, 5)), [nn.Linear(3 * WIDTH, WIDTH), nn.ReLU()], WIDTH
            case Detector.LS_CNN:  # Wen et al., 2019, without its second channel of pretrained vectors
                self.features, fusion, size = _CnnEncoder((3, 5, MAX_KERNEL_SIZE)), [], 3 * WIDTH
            case Detector.TS_BIRNN:  # Yang et al., 2019
                self.features, fusion, size = _BiLstmEncoder(), [nn.Linear(2 * WIDTH, WIDTH)], WIDTH
        self.head = nn.Sequential(*fusion, nn.Dropout(DROPOUT), nn.Linear(size, 2))

    def forward(self, texts: Tensor) -> Tensor:
        logits: Tensor = self.head(self.features(self.embedding(texts), (texts != PADDING).sum(1)))
        return logits


def _evaluate_fold(
    detector: Detector, training: list[TextPair], validation: list[TextPair], test: list[TextPair], rng: random.Random
) -> Counter[tuple[int, int]]:
    counts = Counter(word for pair in training for text in pair for word in text)
    ids = {word: i for i, word in enumerate((word for word, count in counts.items() if count > 1), UNKNOWN_WORD + 1)}

    def encode_pairs(pairs: list[TextPair]) -> list[Example]:
        return [
            ([ids.get(word, UNKNOWN_WORD) for word in text], label) for pair in pairs for label, text in enumerate(pair)
        ]

    model = _Classifier(detector, len(ids) + UNKNOWN_WORD + 1)
    _train_classifier(model, encode_pairs(training), encode_pairs(validation), rng)
    return _count_outcomes(model, encode_pairs(test))


def _train_classifier(
    model: _Classifier, training: list[Example], validation: list[Example], rng: random.Random
) -> None:
    """Train `model`, and restore the weights of the epoch with the best validation accuracy."""
    optimizer = torch.optim.Adam(model.parameters(), LEARNING_RATE, fused=True)
    best, best_epoch, weights = -1, 0, model.state_dict()
    for epoch in range(MAX_EPOCHS):
        batches = list(_iter_batches(rng.sample(training, len(training))))
        model.train()
        for texts, labels in rng.sample(batches, len(batches)):
            optimizer.zero_grad()
            torch.autograd.backward(nn.functional.cross_entropy(model(texts), labels))
            nn.utils.clip_grad_norm_(model.parameters(), 1, foreach=True)
            optimizer.step()
        outcomes = _count_outcomes(model, validation)
        if (correct_count := outcomes[0, 0] + outcomes[1, 1]) > best:
            best, best_epoch, weights = correct_count, epoch, copy.deepcopy(model.state_dict())
        if epoch - best_epoch >= max(EARLY_STOP_EPOCHS, EARLY_STOP_STEPS / len(batches)):
            break
    model.load_state_dict(weights)


def _count_outcomes(model: _Classifier, examples: list[Example]) -> Counter[tuple[int, int]]:
    """Return the confusion matrix, as counts by (label, prediction)."""
    model.eval()
    outcomes = Counter[tuple[int, int]]()
    with torch.inference_mode():
        for texts, labels in _iter_batches(examples):
            outcomes.update(zip(labels.tolist(), model(texts).argmax(1).tolist(), strict=True))
    return outcomes


def _iter_batches(examples: list[Example]) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield padded batches, grouped by length to minimize padding."""
    ordered = sorted(examples, key=lambda example: len(example[0]))
    for start in range(0, len(ordered), BATCH_SIZE):
        texts, labels = zip(*ordered[start : start + BATCH_SIZE], strict=True)
        width = max(len(texts[-1]), MAX_KERNEL_SIZE)
        yield torch.tensor([text + [PADDING] * (width - len(text)) for text in texts]), torch.tensor(labels)
