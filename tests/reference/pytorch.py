"""A dense GraphSAGE in float64, trained by PyTorch's own losses, optimisers and schedules."""

import numpy as np
import pytest

from tests.reference.dense import aggregation_matrix
from tests.reference.dropout import keep_mask

torch = pytest.importorskip("torch")


class TorchSage:
    """One hidden layer. `weights` are a run's, and `inputs` may replace the features."""

    def __init__(self, arrays, weights, dropout=0.0, residual=False):
        self.arrays, self.dropout, self.residual = arrays, dropout, residual
        self.mean = torch.tensor(aggregation_matrix(arrays, "mean"))
        self.weights = {
            name: torch.tensor(array, dtype=torch.float64, requires_grad=True)
            for name, array in weights.items()
        }
        self.passes = 0

    def inputs(self):
        return torch.tensor(self.arrays["x"], dtype=torch.float64)

    def linear(self, x, name):
        return x @ self.weights[f"{name}.weight"] + self.weights.get(f"{name}.bias", 0)

    def convolve(self, x, name):
        return self.linear(self.mean @ x, f"{name}.lin_l") + self.linear(x, f"{name}.lin_r")

    def forward(self, training):
        x = self.inputs()
        skip = self.linear(x, "residuals.0") if self.residual else 0
        x = torch.relu(self.convolve(x, "convs.0") + skip)
        if training:
            keep = keep_mask(0, self.passes, 1, np.arange(len(x)), x.shape[1], self.dropout)
            x, self.passes = x * torch.tensor(keep) / (1 - self.dropout), self.passes + 1
        if "output.weight" in self.weights:
            return self.linear(x, "output")
        return self.convolve(x, "convs.1")

    def train(self, epochs, optimizer, loss=None, schedule=None, clip=None, accumulate=1):
        """Each epoch's training loss and rate."""
        loss, rows = loss or torch.nn.CrossEntropyLoss(), self.arrays["train_mask"]
        truth, losses, rates = torch.tensor(self.arrays["y"][rows]), [], []
        for _ in range(epochs):
            optimizer.zero_grad()
            mean = sum(loss(self.forward(True)[rows], truth) for _ in range(accumulate))
            mean = mean / accumulate
            mean.backward()
            if clip:
                trained = [each for group in optimizer.param_groups for each in group["params"]]
                torch.nn.utils.clip_grad_norm_(trained, clip)
            losses.append(mean.item())
            rates.append(optimizer.param_groups[0]["lr"])
            optimizer.step()
            if schedule:
                schedule.step()
        return losses, rates

    def assert_followed_by(self, run, losses):
        np.testing.assert_allclose([line["loss"] for line in run.history], losses, rtol=2e-5)
        for name, array in self.weights.items():
            expected = array.detach().numpy()
            np.testing.assert_allclose(run.weights[name], expected, 1e-4, 1e-5, err_msg=name)
