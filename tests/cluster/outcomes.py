"""What a run that was disturbed has left in its folder."""

import json

import gnndask as gd
from tests.histories import ROUNDING, difference, losses, read_metrics


def events(out):
    return [json.loads(line) for line in (out / "events.jsonl").read_text().splitlines()]


def event_kinds(out):
    return [event["kind"] for event in events(out)]


def workers_of(record):
    return "".join(dict.fromkeys(part["worker"] for part in record["partitions"]))


def assert_undisturbed(out, expected):
    """Each epoch once, with the losses of the history `expected`."""
    found = read_metrics(out)
    assert [record["epoch"] for record in found] == list(range(1, len(expected) + 1))
    assert difference(losses(found), losses(expected)) < ROUNDING
    assert gd.load_run(out).summary["ending"] == "epochs"
