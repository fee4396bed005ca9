"""What a run that was disturbed has left in its folder."""

import json

import gnndask as gd
from gnndask import nn
from tests.histories import ROUNDING, difference, losses, read_metrics


class Smooth(nn.Model):
    """With no ReLU to flip, rounding stays small over many epochs, and any real fault shows."""

    def forward(self, x, classes):
        x = nn.batch_norm(nn.linear(nn.aggregate(x, "gcn"), 64))
        x = nn.aggregate(nn.linear(nn.dropout(nn.sigmoid(x), 0.3), 64), "gcn")
        return nn.linear(nn.sigmoid(x), classes)


def events(out):
    return [json.loads(line) for line in (out / "events.jsonl").read_text().splitlines()]


def event_kinds(out):
    return [event["kind"] for event in events(out)]


def workers_of(record):
    return {part["worker"] for part in record["partitions"]}


def assert_undisturbed(out, expected, ending="epochs"):
    """Each epoch once, with the losses of the history `expected`."""
    found = read_metrics(out)
    assert [record["epoch"] for record in found] == list(range(1, len(expected) + 1))
    assert difference(losses(found), losses(expected)) < ROUNDING
    assert gd.load_run(out).summary["ending"] == ending
