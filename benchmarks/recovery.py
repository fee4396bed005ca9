"""What a lost worker and a lost client cost.

    python -m benchmarks.recovery [--store STORE]

On `dask scheduler` and three `dask worker` processes, with a GCN of width 64.
"""

import argparse
import tempfile
import time
from pathlib import Path
from statistics import median

import gnndask as gd
from benchmarks.workloads import print_table, store_of
from tests.cli.commands import PATIENCE, started, wait_for_epochs, wait_until
from tests.cluster.outcomes import events, workers_of
from tests.cluster.processes import running_cluster
from tests.histories import difference, losses, read_metrics

MODEL = gd.GCN(hidden=[64])


def kill_a_worker_and_then_the_client(cluster, data, victim, out, *flags):
    """Gives the seconds from the worker's death until ten epochs have been done without it, and
    the epochs that the run had when it had been resumed and had finished."""
    command = "train", data, "--hidden=64", f"--scheduler={cluster.address}", f"--out={out}", *flags

    def epochs_without_victim():
        assert client.poll() is None, client.communicate()
        return sum(victim not in workers_of(each) for each in gd.load_run(out).history)

    with started(*command, "--epochs=1000000") as client:
        wait_for_epochs(client, out, 5)
        cluster.workers.pop(victim).kill()
        killed = time.monotonic()
        wait_until(lambda: epochs_without_victim() >= 10)
        seconds = time.monotonic() - killed
        client.kill()
    epochs = len(gd.load_run(out).history) + 10
    with started(*command, f"--epochs={epochs}", "--resume") as client:
        _, errors = client.communicate(timeout=PATIENCE)
    weak = gd.load_run(out).summary["warning"]  # after so few epochs
    assert (client.returncode, errors) == (0, f"Warning: {weak}\n" if weak else "")
    return seconds, epochs


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--store", type=Path, help="By default, the arxiv-sized graph.")
    args = parser.parse_args()
    store = (args.store or store_of("arxiv")).resolve()
    with (
        tempfile.TemporaryDirectory() as folder,
        running_cluster(Path(folder), "a", "b", "c") as cluster,
    ):
        out = Path(folder, "run")
        seconds, epochs = kill_a_worker_and_then_the_client(cluster, store, "b", out, "--lr=0.001")
        found, expected = read_metrics(out), gd.train(MODEL, store, epochs=epochs, lr=0.001).history
        times = {event["kind"]: event["time"] for event in events(out)}
    assert [record["epoch"] for record in found] == list(range(1, epochs + 1))
    error = difference(losses(found), losses(expected))
    later = [record for record in found if "b" not in workers_of(record)]
    epoch = median(record["train_seconds"] + record["eval_seconds"] for record in later)
    row = {
        "from the kill to ten more epochs": f"{seconds:.1f} s",
        "from noticing it to the new cut": f"{times['recovered'] - times['worker-lost']:.1f} s",
        "an epoch on two workers": f"{epoch:.2f} s",
        "epochs": epochs,
        "largest relative error of a loss": f"{error:.1e}",
    }
    print_table([row])


if __name__ == "__main__":
    main()
