"""Ways to compare runs, and the directed graphs to compare them on."""

import json

import numpy as np

from tests.samples import random_arrays

ROUNDING = 5e-5  # how far placement may move a loss in ten epochs, at a rate of 0.001


def losses(history):
    """[epochs, 2]: the training pass's loss and the validation loss."""
    return np.array([(record["loss"], record["val"]["loss"]) for record in history])


def difference(found, expected):
    """The largest relative one."""
    assert np.shape(found) == np.shape(expected)
    return np.max(np.abs(found / expected - 1))


def without_times(record):
    if isinstance(record, list):
        return [without_times(item) for item in record]
    if isinstance(record, dict):
        measured = [key for key in record if "seconds" in key or key == "memory_bytes"]
        return {key: without_times(item) for key, item in record.items() if key not in measured}
    return record


def read_metrics(folder):
    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    lines = (folder / "metrics.jsonl").read_text().splitlines()
    return [json.loads(line, parse_constant=refuse) for line in lines]


def directed_arrays(name, request):
    """A generated graph, or the real and directed chameleon."""
    if name == "generated":
        return random_arrays(0, nodes=2000, degree=6, features=24, classes=5)
    with np.load(request.getfixturevalue("real_data") / "chameleon_filtered_directed.npz") as file:
        return {
            "edge_index": file["edges"].T,
            "x": file["node_features"],
            "y": file["node_labels"],
            **{f"{split}_mask": file[f"{split}_masks"][0] for split in ("train", "val", "test")},
        }
