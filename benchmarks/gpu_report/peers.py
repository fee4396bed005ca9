"""Times a peer's epochs without and with TF32: peers {pyg,cusparse} WORKLOAD FOLDER EPOCHS DEVICE.

"pyg" is PyG on a CSR tensor. "cusparse" is the same model in plain PyTorch, with 32-bit CSR
matrices of the graph and its transpose kept on the device, which is how DGL aggregates.
"""

import json
import sys
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F

from benchmarks.peer_epoch import WORKLOADS, load_nodes, pyg_layer, time_epochs


class Aggregate(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, matrix, transposed):
        ctx.transposed = transposed
        return matrix @ x

    @staticmethod
    def backward(ctx, gradient):
        return ctx.transposed @ gradient.contiguous(), None, None


class PlainLayer(torch.nn.Module):
    """GCN or GraphSAGE, aggregating on the narrower side of its linear map."""

    def __init__(self, kind, a, b, last):
        super().__init__()
        self.near = torch.nn.Linear(a, b)
        self.own = torch.nn.Linear(a, b, bias=False) if kind == "sage" else None

    def forward(self, x, graph):
        if self.near.in_features > self.near.out_features:
            out = Aggregate.apply(F.linear(x, self.near.weight), *graph) + self.near.bias
        else:
            out = self.near(Aggregate.apply(x, *graph))
        return out + self.own(x) if self.own else out


def csr(rows, columns, values, nodes, index_type):
    order = torch.argsort(rows * nodes + columns)
    starts = F.pad(torch.bincount(rows, minlength=nodes).cumsum(0), (1, 0))
    parts = starts.to(index_type), columns[order].to(index_type), values[order]
    return torch.sparse_csr_tensor(*parts, (nodes, nodes))


def graph_for(peer, kind, edges, nodes):
    """What the peer's layers take, on the device of `edges`."""
    source, target = edges.long()
    if kind != "sage":
        loops = torch.arange(nodes, device=edges.device)
        source, target = torch.cat([source, loops]), torch.cat([target, loops])
    if kind == "gat":
        return torch.stack([source, target])
    degree = torch.bincount(target, minlength=nodes).float().clamp(min=1)
    values = (degree[source] * degree[target]) ** -0.5 if kind == "gcn" else 1 / degree[target]
    if peer == "pyg":
        values = values if kind == "gcn" else torch.ones_like(values)
        return csr(target, source, values, nodes, torch.int64)
    ends = (target, source), (source, target)
    return tuple(csr(rows, columns, values, nodes, torch.int32) for rows, columns in ends)


def measure(peer, workload, folder, epochs, device):
    kind = WORKLOADS[workload][0]
    x, y, mask = (each.to(device) for each in load_nodes(folder))
    edges = torch.from_numpy(np.load(folder / "edge_index.npy"))
    graph, train = graph_for(peer, kind, edges.to(device), len(y)), mask.nonzero().squeeze(1)
    make = partial(pyg_layer if peer == "pyg" else PlainLayer, kind)
    if device == "cuda":  # the memory that building the graph took is not held against the peer
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()

    def call(layer, x, last):
        return layer(x, graph)

    started, seconds = time.time(), {}
    for precision in ("float32", "tf32"):
        torch.backends.cuda.matmul.allow_tf32 = precision == "tf32"
        seconds[precision], loss = time_epochs(
            workload, make, call, x, y, train, epochs, fused=True
        )
    allocated = torch.cuda.max_memory_allocated() if device == "cuda" else None
    return {"started": started, "seconds": seconds, "allocated_bytes": allocated, "loss": loss}


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    peer, workload, folder, epochs, device = sys.argv[1:]
    print(json.dumps(measure(peer, workload, Path(folder), int(epochs), device)))
