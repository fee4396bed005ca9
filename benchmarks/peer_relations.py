"""The peers' layers for relations and edge features, in the form that peer_epoch.py takes."""

import numpy as np
import torch
import torch.nn.functional as F

HEADS = 4


def mlp(a, b):
    return torch.nn.Sequential(torch.nn.Linear(a, b), torch.nn.ReLU(), torch.nn.Linear(b, b))


def load_edges(kind, folder):
    """The edges, sorted by target as both peers prefer, and their relations or features."""
    ends = np.load(folder / "edge_index.npy")
    given = np.load(folder / ("edge_type.npy" if kind == "rgcn" else "edge_attr.npy"))
    order = np.lexsort(ends)
    given = torch.from_numpy(given[order])
    return torch.from_numpy(ends[:, order]).long(), given.long() if kind == "rgcn" else given


def pyg_parts(kind, folder, nodes):
    from torch_geometric.nn import GATConv, GINEConv, RGCNConv

    edges, given = load_edges(kind, folder)

    def make(a, b, last):
        if kind == "rgcn":
            return RGCNConv(a, b, int(given.max()) + 1)
        if kind == "gine":
            return GINEConv(mlp(a, b), edge_dim=given.shape[1])
        each = b if last else b // HEADS
        return GATConv(a, each, HEADS, not last, add_self_loops=False, edge_dim=given.shape[1])

    return make, lambda layer, x, last: layer(x, edges, given)


def dgl_parts(kind, folder, nodes):
    """R-GCN is a GraphConv for each relation, which stores no message as RelGraphConv does."""
    import dgl
    from dgl.nn import GINEConv, GraphConv, HeteroGraphConv

    edges, given = load_edges(kind, folder)
    if kind == "rgcn":
        kinds = {("n", f"r{r}", "n"): tuple(edges[:, given == r]) for r in given.unique().tolist()}
        graph = dgl.heterograph(kinds, {"n": nodes}, torch.int32)
    else:
        graph = dgl.graph(tuple(edges), num_nodes=nodes, idtype=torch.int32)
    graph.create_formats_()

    def make(a, b, last):
        if kind == "gat-edges":
            return DglEdgeAttention(a, b if last else b // HEADS, given.shape[1])
        if kind == "gine":
            return torch.nn.ModuleList([GINEConv(mlp(a, b)), torch.nn.Linear(given.shape[1], a)])
        each = {
            r: GraphConv(a, b, "right", bias=False, allow_zero_in_degree=True) for r in graph.etypes
        }
        total = HeteroGraphConv(each, lambda results, _: sum(results))
        return torch.nn.ModuleList([total, torch.nn.Linear(a, b)])

    def call(layer, x, last):
        if kind == "gat-edges":
            out = layer(graph, x, given)
            return out.mean(1) if last else out.flatten(1)
        if kind == "gine":
            return layer[0](graph, x, layer[1](given))
        return layer[0](graph, {"n": x})["n"] + layer[1](x)

    return make, call


class DglEdgeAttention(torch.nn.Module):
    """PyG's GATConv with edge_dim, from DGL's own kernels. DGL has no such layer."""

    def __init__(self, inputs, width, edge_features):
        super().__init__()
        self.lin = torch.nn.Linear(inputs, HEADS * width, bias=False)
        self.lin_edge = torch.nn.Linear(edge_features, HEADS, bias=False)
        self.att = torch.nn.Parameter(torch.randn(2, HEADS, width) / width)
        self.bias = torch.nn.Parameter(torch.zeros(HEADS, width))

    def forward(self, graph, x, features):
        from dgl import ops

        z = self.lin(x).view(len(x), HEADS, -1)
        s, t = ((z * vector).sum(-1, keepdim=True) for vector in self.att)
        scores = ops.u_add_v(graph, s, t) + self.lin_edge(features)[..., None]
        return (
            ops.u_mul_e_sum(graph, z, ops.edge_softmax(graph, F.leaky_relu(scores, 0.2)))
            + self.bias
        )
