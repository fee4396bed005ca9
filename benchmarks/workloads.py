"""The workloads, and the graphs and peers that they need. All are made once, under `work/`."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).parent
WORK = Path(os.environ.get("GNNDASK_BENCH_WORK", HERE / "work"))
GNNDASK = [sys.executable, "-m", "gnndask"]


class Workload(NamedTuple):
    graph: str
    peer_model: str  # in peer_epoch.py
    options: str


GRAPHS = {  # the arguments of make_graph.py
    "arxiv": "arxiv",
    "arxiv-8": "arxiv --relations 8",
    "arxiv-200": "arxiv --relations 200",
    "arxiv-edges": "arxiv --edge-features 8",
    "reddit": "reddit",
    "reddit-uniform": "reddit --uniform",
    "products-quarter": "products --scale 0.25",
    "products": "products",
    "gowalla": f"arxiv --pairs {os.environ.get('GNNDASK_DATA', '.')}/gowalla/pairs.parquet",
}
REDDIT = "--model gcn --hidden 256 --input-dropout 0.5"
SAGE = "--model sage --hidden 256,256"
WORKLOADS = {
    "arxiv": Workload("arxiv", "arxiv", "--model gcn --hidden 256,256 --norm batch"),
    "arxiv-gat": Workload("arxiv", "arxiv-gat", "--model gat --hidden 256 --heads 4"),
    "arxiv-rgcn": Workload("arxiv-8", "rgcn", "--model rgcn --hidden 256"),
    "arxiv-rgcn-200": Workload("arxiv-200", "rgcn", "--model rgcn --hidden 256"),
    "arxiv-gine": Workload("arxiv-edges", "gine", "--model gine --hidden 256"),
    "arxiv-gat-edges": Workload(
        "arxiv-edges", "gat-edges", "--model gat --hidden 256 --heads 4 --edge-attention"
    ),
    "reddit": Workload("reddit", "reddit", REDDIT),
    "products-quarter": Workload("products-quarter", "products", SAGE),
    "products": Workload("products", "products", SAGE),
    "reddit-uniform": Workload("reddit-uniform", "reddit", REDDIT),
    "gowalla": Workload("gowalla", "arxiv", "--model gcn --hidden 256,256 --norm batch"),
}
TRAINING = "--dropout 0.5 --lr 0.01 --eval-every 0"
PEERS = {
    "dgl": "torch==2.2.1 torchdata==0.7.1 dgl==2.1.0 numpy<2 pandas pydantic pyyaml packaging",
    "pyg": "torch==2.13.0 torch_geometric scipy",
}


class Finished(NamedTuple):
    output: str
    seconds: float
    peak_bytes: int  # resident, mapped pages included; of the largest process if there are several


def timing_environment():
    """This process's variables, with BLAS left free to choose its best kernels."""
    pinned = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
    return {name: value for name, value in os.environ.items() if name not in pinned}


def run(command, **environment):
    """Run to the end, and exit if it fails."""
    environment = timing_environment() | environment
    with tempfile.TemporaryFile("w+") as output:
        started = time.perf_counter()
        process = subprocess.Popen(list(map(str, command)), stdout=output, env=environment)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            raise SystemExit(f"Failed: {' '.join(map(str, command))}")
        output.seek(0)
        return Finished(
            output.read(), seconds, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        )


def arrays_of(name):
    folder = WORK / WORKLOADS[name].graph
    if not (folder / "test_mask.npy").exists():
        shape, *options = GRAPHS[folder.name].split()
        run([sys.executable, HERE / "make_graph.py", shape, folder, *options])
    return folder


def store_of(name):
    store = WORK / f"{WORKLOADS[name].graph}.store"
    if not store.exists():
        run([*GNNDASK, "prepare", arrays_of(name), "--out", store])
    return store


def python_of(peer):
    """Each peer has a virtual environment of its own."""
    folder = WORK / peer
    if not (folder / "installed").exists():
        run([sys.executable, "-m", "venv", folder])
        run([folder / "bin" / "pip", "install", "--quiet", *PEERS[peer].split()])
        (folder / "installed").touch()
    return folder / "bin" / "python"


def train(data, options, **environment):
    """How `gnndask train` finished, and its lines of metrics."""
    with tempfile.TemporaryDirectory() as folder:
        finished = run([*GNNDASK, "train", data, *options.split(), "--out", folder], **environment)
        lines = Path(folder, "metrics.jsonl").read_text().splitlines()
    return finished, [json.loads(line) for line in lines]


def print_table(rows):
    """Markdown, from dictionaries with the same keys."""
    for cells in (rows[0], ["---"] * len(rows[0]), *(row.values() for row in rows)):
        print(f"| {' | '.join(map(str, cells))} |")
    print(flush=True)
