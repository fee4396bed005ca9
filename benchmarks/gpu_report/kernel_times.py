"""The time and launches of each kernel and copy in an epoch: kernel_times STORE [train's options].

PyTorch's profiler sees all of a process's work on the GPU. A short run is taken from a longer one,
which leaves out setting up.
"""

import json
import sys
import tempfile
from collections import Counter

from torch.profiler import ProfilerActivity, profile

from gnndask.cli.main import main as gnndask

FEW, MANY = 2, 12  # epochs


def totals(options, epochs):
    """Milliseconds and launches, by name."""
    with tempfile.TemporaryDirectory() as out, profile(activities=[ProfilerActivity.CUDA]) as seen:
        run = "--device", "cuda", "--epochs", str(epochs), "--out", out
        sys.argv = ["gnndask", "train", *options, *run]
        try:
            gnndask()
        except SystemExit as stop:
            if stop.code:
                raise
    ms, launches = Counter(), Counter()
    for event in seen.events():
        if event.device_type.name == "CUDA":
            ms[event.name] += event.device_time / 1000
            launches[event.name] += 1
    return ms, launches


def per_epoch(options):
    (few_ms, few), (many_ms, many) = totals(options, FEW), totals(options, MANY)
    if not many - few:
        sys.exit("The profiler saw no work on the GPU.")
    epochs = MANY - FEW
    return {
        name: {"ms": round((many_ms[name] - few_ms[name]) / epochs, 4), "launches": more / epochs}
        for name, more in (many - few).items()
    }


if __name__ == "__main__":
    print(json.dumps(per_epoch(sys.argv[1:])))
