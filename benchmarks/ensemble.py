"""An epoch of an ensemble of eight against eight single epochs, on the Reddit-sized graph."""

import argparse
import json
from statistics import median

from benchmarks.workloads import GNNDASK, TRAINING, print_table, run, store_of, train

MEMBERS = 8
MODEL = f"--model gcn --hidden 16 {TRAINING}"


def epoch_seconds(store, options):
    _, epochs = train(store, f"{options} --epochs 4")
    return median(epoch["train_seconds"] for epoch in epochs[1:])


def halo_messages(store, options):
    """From one worker to another, in an epoch."""
    planned = run([*GNNDASK, "plan", store, "--json", "--workers", 2, *options.split()])
    stages = json.loads(planned.output)["ops_after"]
    return sum("send_halo" in stage["steps"][0] for stage in stages if stage["phase"] == "train")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()
    store, rows = store_of("reddit"), []
    for extra in ("", "--input-dropout 0.5"):
        alone = f"{MODEL} {extra} --device {args.device}"
        both = alone, f"{alone} --members {MEMBERS}"
        pairs = [[epoch_seconds(store, options) for options in both] for _ in range(args.rounds)]
        ratios = sorted(MEMBERS * single / joint for single, joint in pairs)
        single, joint = map(median, zip(*pairs, strict=True))
        rows.append(
            {
                "Options": extra,
                "One": f"{single:.3g} s",
                "Ensemble": f"{joint:.3g} s",
                "Speed (range)": f"{median(ratios):.1f} × ({ratios[0]:.1f}–{ratios[-1]:.1f})",
                "Halo messages": " and ".join(str(halo_messages(store, each)) for each in both),
            }
        )
    print_table(rows)


if __name__ == "__main__":
    main()
