"""ROC's training in dense float64 NumPy, with the backward pass written out by hand."""

from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from tests.reference.dropout import keep_mask


@dataclass
class DenseRoc:
    arrays: dict
    weights: dict  # "layers.N.weight", and with more than two layers "skips.N.weight"
    depth: int
    lr: float = 0.01
    decay: float = 0.05
    dropout: float = 0.5
    decay_rate: float = 1.0
    decay_step: int = 100
    seed: int = 1

    def __post_init__(self):
        self.weights = {name: array.astype(np.float64) for name, array in self.weights.items()}
        linked = np.eye(len(self.arrays["y"]))
        linked[self.arrays["edge_index"][1], self.arrays["edge_index"][0]] = 1
        root = np.sqrt(linked.sum(axis=1))
        self.adjacency = linked / root[:, None] / root

    def forward(self, passes=None):
        x, kept = self.arrays["x"].astype(np.float64), []
        for layer in range(self.depth):
            mask = np.ones(x.shape)
            if passes is not None:
                rows = np.arange(len(x))
                mask = keep_mask(self.seed, passes, layer, rows, x.shape[1], self.dropout)
                mask = mask / (1 - self.dropout)
            dropped = x * mask
            x = self.adjacency @ dropped @ self.weights[f"layers.{layer}.weight"]
            gate = x > 0 if layer < self.depth - 1 else 1
            x = x * gate
            if self.depth > 2:
                x = x + dropped @ self.weights[f"skips.{layer}.weight"]
            kept.append((mask, dropped, gate))
        return softmax(x, axis=1), kept

    def gradients(self, passes):
        probabilities, kept = self.forward(passes)
        one_hot = np.eye(probabilities.shape[1])[self.arrays["y"]]
        upper, found = (probabilities - one_hot) * self.arrays["train_mask"][:, None], {}
        for layer, (mask, dropped, gate) in reversed(list(enumerate(kept))):
            parts = {f"layers.{layer}.weight": self.adjacency.T @ (upper * gate)}
            if self.depth > 2:
                parts[f"skips.{layer}.weight"] = upper
            found |= {name: dropped.T @ part for name, part in parts.items()}
            upper = mask * sum(part @ self.weights[name].T for name, part in parts.items())
        return found

    def train(self, epochs):
        """For each log line: the epochs done, the loss, and each split's (correct, total)."""
        lr, lines = self.lr, []
        first, second = dict.fromkeys(self.weights, 0), dict.fromkeys(self.weights, 0)
        for epoch in range(1, epochs + 1):
            for name, gradient in self.gradients(epoch - 1).items():
                gradient = gradient + self.decay * self.weights[name]
                first[name] = 0.9 * first[name] + 0.1 * gradient
                second[name] = 0.999 * second[name] + 0.001 * gradient**2
                spread = np.sqrt(second[name] / (1 - 0.999**epoch)) + 1e-8
                self.weights[name] -= lr * first[name] / (1 - 0.9**epoch) / spread
            if epoch % self.decay_step == 0:
                lr *= self.decay_rate
            if epoch % 5 == 1:
                lines.append((epoch, *self.scores()))
        return lines

    def scores(self):
        probabilities, y = self.forward()[0], self.arrays["y"]
        missed = 1 - probabilities[np.arange(len(y)), y]
        right = probabilities.argmax(axis=1) == y
        masks = [self.arrays[f"{split}_mask"] for split in ("train", "val", "test")]
        return missed[masks[0]].sum(), [(right[mask].sum(), mask.sum()) for mask in masks]
