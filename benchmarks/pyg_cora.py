"""Kipf's GCN for 200 epochs as a PyG user would write it, evaluating after each."""

import sys

import torch
import torch.nn.functional as F
from torch_geometric.io import read_planetoid_data
from torch_geometric.nn import GCNConv
from torch_geometric.transforms import NormalizeFeatures

data = NormalizeFeatures()(read_planetoid_data(sys.argv[1], "cora"))
first = GCNConv(data.num_features, 16, cached=True)
second = GCNConv(16, int(data.y.max()) + 1, cached=True)
optimizer = torch.optim.Adam([*first.parameters(), *second.parameters()], 0.01, weight_decay=5e-4)


def forward(training):
    x = first(F.dropout(data.x, 0.5, training), data.edge_index).relu()
    return second(F.dropout(x, 0.5, training), data.edge_index)


for _ in range(200):
    optimizer.zero_grad()
    F.cross_entropy(forward(True)[data.train_mask], data.y[data.train_mask]).backward()
    optimizer.step()
    with torch.no_grad():
        correct = forward(False).argmax(1) == data.y
    scores = [correct[mask].float().mean().item() for mask in (data.val_mask, data.test_mask)]
print(scores)
