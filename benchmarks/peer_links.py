"""Trains PyG's LightGCN on pairs of users and items, and prints its seconds without scoring.

    peer_links.py PAIRS.npz --steps 20 [--every 2] [--loss softmax] [--lr 0.05] [--batches 1]

The adjacency is sparse and normalised once, which is PyG's fastest path on a CPU. `bpr` is its own
loss. `softmax` is gnndask's, with pools of shared negatives.
"""

import argparse
import json
import time

import numpy as np
import scipy.sparse as sp
import torch
import torch.nn.functional as F
from torch_geometric.nn import LightGCN

POOL, TOP = 512, 20


def adjacency(pairs, nodes):
    linked = sp.csr_array((np.ones(len(pairs), np.float32), tuple(pairs.T)), (nodes, nodes))
    scale = sp.diags_array(np.maximum(1, (linked := linked + linked.T).sum(1)) ** -0.5)
    matrix = (scale @ linked @ scale).tocsr()
    rows, columns, values = map(torch.from_numpy, (matrix.indptr, matrix.indices, matrix.data))
    return torch.sparse_csr_tensor(rows.long(), columns.long(), values, matrix.shape)


def softmax_loss(z, sources, targets, users):
    pools = (len(z) - users) // POOL
    negatives = z[users + torch.randperm(len(z) - users)[: pools * POOL]].view(pools, POOL, -1)
    own = F.pad(z[:users], (0, 0, 0, -users % pools)).view(-1, pools, z.shape[1])
    # Users take turns, since a pool that met only neighbours would give a noisy gradient.
    pooled = torch.bmm(own.transpose(0, 1), negatives.mT).logsumexp(2).T.reshape(-1)
    scores = (z.index_select(0, sources) * z.index_select(0, targets)).sum(1)
    return F.softplus(pooled.index_select(0, sources) - scores).mean()


def bpr_loss(model, z, sources, targets, users, weight):
    negatives = torch.randint(users, len(z), targets.shape)
    own = z.index_select(0, sources)
    scores = ((own * z.index_select(0, each)).sum(1) for each in (targets, negatives))
    return model.recommendation_loss(*scores, lambda_reg=weight)


def recall(z, train, held_out, users):
    known, wanted = (
        sp.csr_array((np.ones(len(p), bool), (p[:, 0], p[:, 1] - users)), (users, len(z) - users))
        for p in (train, held_out)
    )
    shares = []
    for first in range(0, users, 1024):
        rows = slice(first, min(first + 1024, users))
        scores = z[rows] @ z[users:].T
        scores[known[rows].nonzero()] = -torch.inf
        best, own = scores.topk(TOP).indices.numpy(), wanted[rows].toarray()
        found, counts = np.take_along_axis(own, best, 1).sum(1), own.sum(1)
        shares.append(found[counts > 0] / counts[counts > 0])
    return float(np.concatenate(shares).mean())


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("pairs", help="has train and held_out; items are numbered after the users")
    parser.add_argument("--steps", type=int, required=True)
    parser.add_argument("--every", type=int, default=0, help="steps between scores")
    parser.add_argument("--until", type=float, default=1.0, help="stop at this recall")
    parser.add_argument("--loss", choices=["softmax", "bpr"], default="softmax")
    parser.add_argument("--lr", type=float, default=0.05)
    parser.add_argument("--temperature", type=float, default=0.0)
    parser.add_argument("--weight-decay", type=float, default=0.0)
    parser.add_argument("--dimensions", type=int, default=64)
    parser.add_argument("--hops", type=int, default=3)
    parser.add_argument("--batches", type=int, default=1, help="steps to go through the links")
    parser.add_argument("--lambda-reg", type=float, default=1e-4)
    args = parser.parse_args()
    train, held_out = map(np.load(args.pairs).get, ("train", "held_out"))
    users, nodes = (int(max(p[:, end].max() for p in (train, held_out))) + 1 for end in (0, 1))
    torch.manual_seed(0)

    started, scores = time.perf_counter(), {}
    graph, links = adjacency(train, nodes), torch.from_numpy(train).long().T.contiguous()
    model = LightGCN(nodes, args.dimensions, args.hops, normalize=False)
    torch.nn.init.normal_(model.embedding.weight, std=0.1)  # as LightGCN's authors do
    optimizer = torch.optim.Adam(
        model.parameters(), args.lr, weight_decay=args.weight_decay, fused=True
    )
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, args.steps)

    def rows():
        z, width = model.get_embedding(graph), args.dimensions
        if not args.temperature:
            return z
        return F.layer_norm(z, (width,), eps=1e-9) * (width * args.temperature) ** -0.5

    for step in range(1, args.steps + 1):
        batch = links[:, torch.rand(len(train)) * args.batches < 1] if args.batches > 1 else links
        z = rows()
        optimizer.zero_grad()
        if args.loss == "softmax":
            softmax_loss(z, *batch, users).backward()
        else:
            bpr_loss(model, z, *batch, users, args.lambda_reg).backward()
        optimizer.step()
        schedule.step()
        if args.every and step % args.every == 0:
            paused = time.perf_counter()
            with torch.no_grad():
                scores[step] = recall(rows(), train, held_out, users)
            started += time.perf_counter() - paused
            if scores[step] >= args.until:
                break
    print(json.dumps({"seconds": time.perf_counter() - started, "recall": scores}))


if __name__ == "__main__":
    main()
