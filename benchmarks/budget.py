"""Time, peak memory and losses on the CPU under memory budgets, beside a run with none."""

import argparse
import re
import subprocess
import tempfile
from pathlib import Path
from statistics import median

from benchmarks.workloads import GNNDASK, WORKLOADS, print_table, run, store_of, train


def smallest_budget(store, options):
    with tempfile.TemporaryDirectory() as folder:
        command = [*GNNDASK, "train", store, *options.split(), "--memory-budget", "1MB"]
        refusal = subprocess.run([*command, "--out", folder], capture_output=True, text=True)
    return re.search(r"--memory-budget (\w+)", refusal.stderr)[1]


def predict_peak(store, options, budget):
    with tempfile.TemporaryDirectory() as folder:
        run([*GNNDASK, "train", store, *options.split(), "--epochs", 0, "--out", folder])
        out = Path(folder, "predictions.parquet")
        return run(
            [*GNNDASK, "predict", folder, "--out", out, "--memory-budget", budget]
        ).peak_bytes


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("budgets", nargs="*", default=["none", "6GB", "smallest"])
    parser.add_argument("--workload", choices=WORKLOADS, default="products")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--predict", metavar="BUDGET", help="also the peak memory of predict")
    args = parser.parse_args()
    store = store_of(args.workload)
    options = f"{WORKLOADS[args.workload].options} --dropout 0.5 --device cpu"

    rows = []
    for budget in args.budgets:
        budget = smallest_budget(store, options) if budget == "smallest" else budget
        bound = "" if budget == "none" else f"--memory-budget {budget}"
        finished, epochs = train(store, f"{options} --epochs {args.epochs} {bound}")
        timed = epochs[1:] or epochs
        rows.append(
            {
                "Budget": budget,
                "Training": f"{median(epoch['train_seconds'] for epoch in timed):.3g} s",
                "Evaluation": f"{median(epoch['eval_seconds'] for epoch in timed):.3g} s",
                "Peak of the host": f"{finished.peak_bytes / 1e9:.2f} GB",
                "Losses": " ".join(f"{epoch['loss']:.7f}" for epoch in epochs),
                "Last validation loss": f"{epochs[-1]['val']['loss']:.7f}",
            }
        )
        print_table(rows[-1:])
    print_table(rows)
    if args.predict:
        print(f"predict: {predict_peak(store, options, args.predict) / 1e9:.2f} GB")


if __name__ == "__main__":
    main()
