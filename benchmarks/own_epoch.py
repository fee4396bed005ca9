"""Train with gnndask, printing each epoch's seconds and waiting for a line before the next.

    own_epoch.py DATA --model gcn --hidden 256,256 [other options of `gnndask train`, with values]

It uses only the public interface, so the Python of an earlier release can run it too.
"""

import json
import sys

import gnndask as gd

MODELS = {"gcn": "GCN", "sage": "GraphSAGE", "gat": "GAT", "rgcn": "RGCN", "gine": "GINE"}
MODEL_OPTIONS = "dropout", "input_dropout", "norm", "heads"


def take_turns(record):
    print(record["train_seconds"] + record["eval_seconds"], flush=True)
    if not sys.stdin.readline():
        raise SystemExit


def main(data, *words):
    own = {"edge_attention": True} if "--edge-attention" in words else {}
    words = [word for word in words if word != "--edge-attention"]
    options = {
        flag.removeprefix("--").replace("-", "_"): text
        if text[0].isalpha()
        else json.loads(f"[{text}]")
        for flag, text in zip(words[::2], words[1::2], strict=True)
    }
    kind, hidden = getattr(gd, MODELS[options.pop("model")]), options.pop("hidden")
    options = {
        name: given if isinstance(given, str) else given[0] for name, given in options.items()
    }
    own |= {name: options.pop(name) for name in MODEL_OPTIONS if name in options}
    gd.train(kind(hidden, **own), data, on_epoch=take_turns, epochs=10**6, **options)


if __name__ == "__main__":
    main(*sys.argv[1:])
