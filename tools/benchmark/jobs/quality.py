"""How well an order mixes rows that are stored sorted by class."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

import lumen_store as ls
from benchmark import system
from benchmark.rows import Batch, read_idx
from benchmark.worker import Metrics

BATCH = 64
CLASSES = 10
SEEDS = range(5)
LEARNING_RATE = 0.1  # Constant, since a decay would hide a badly mixed end of the epoch.


def streamed(source: Path, path: Path) -> Metrics:
    images, labels = read_idx(source, "train")
    order = np.argsort(labels, kind="stable")
    system.remove(path)
    with ls.Writer(path) as writer:
        writer.extend({"data": images[order], "label": labels[order]})
    memory = (images.nbytes + labels.nbytes) // 10
    loaders = (ls.DataLoader(ls.open(path), BATCH, shuffle=True, seed=seed, memory=memory) for seed in SEEDS)
    return _score(source, (((batch["data"], batch["label"]) for batch in loader) for loader in loaders))


def permuted(source: Path) -> Metrics:
    images, labels = read_idx(source, "train")
    edges = range(BATCH, len(labels), BATCH)
    orders = (np.split(np.random.default_rng(seed).permutation(len(labels)), edges) for seed in SEEDS)
    return _score(source, (((images[rows], labels[rows]) for rows in order) for order in orders))


def _score(source: Path, epochs: Iterable[Iterable[Batch]]) -> Metrics:
    """Return the mean label entropy of a batch, and the mean test accuracy of softmax regression."""
    test_images, test_labels = read_idx(source, "t10k")
    entropies, accuracies = [], []
    for epoch in epochs:
        weights, bias = np.zeros((28 * 28, CLASSES), np.float32), np.zeros(CLASSES, np.float32)
        for images, labels in epoch:
            shares = np.unique_counts(labels).counts / len(labels)
            entropies.append(-(shares * np.log2(shares)).sum())
            x = _features(images)
            logits = x @ weights + bias
            error = np.exp(logits - logits.max(axis=1, keepdims=True))
            error /= error.sum(axis=1, keepdims=True)
            error[np.arange(len(labels)), labels] -= 1
            weights -= LEARNING_RATE / BATCH * (x.T @ error)
            bias -= LEARNING_RATE / BATCH * error.sum(axis=0)
        accuracies.append(
            100 * np.mean((_features(test_images) @ weights + bias).argmax(axis=1) == test_labels)
        )
    return {
        "entropy": float(np.mean(entropies)),
        "accuracy": float(np.mean(accuracies)),
        "accuracy_std": float(np.std(accuracies, ddof=1)),
    }


def _features(images: np.ndarray) -> np.ndarray:
    return images.reshape(len(images), -1) / np.float32(255)
