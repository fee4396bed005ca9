"""PyG's own models, trained by PyTorch's own optimisers."""

import numpy as np
import pytest

NORMS = {
    "none": {},
    "batch": {"norm": "batch_norm"},
    "layer": {"norm": "layer_norm", "norm_kwargs": {"mode": "node"}},
}


def train_in_pyg(exported, arrays, kind, hidden, norm, epochs, optimizer, dtype="float32", **own):
    """Each epoch's training and validation loss, and the last weights.

    `optimizer` is a name in `torch.optim` and its keywords. `own` are keywords of the model.
    """
    torch = pytest.importorskip("torch")
    models = pytest.importorskip("torch_geometric.nn.models")
    from safetensors.torch import load_file

    dtype = getattr(torch, dtype)
    x, y = torch.tensor(arrays["x"], dtype=dtype), torch.tensor(arrays["y"], dtype=torch.long)
    edges = torch.tensor(np.unique(arrays["edge_index"], axis=1), dtype=torch.long)
    train, val = torch.tensor(arrays["train_mask"]), torch.tensor(arrays["val_mask"])
    (width,) = set(hidden)
    kinds = {"gcn": models.GCN, "sage": models.GraphSAGE, "gat": models.GAT, "gin": models.GIN}
    given = {}
    if "edge_dim" in own or "num_relations" in own:
        kinds |= _with_edge_attributes(models)
        edges, typed = torch.tensor(arrays["edge_index"]), "num_relations" in own
        given["edge_attr"] = torch.tensor(arrays["edge_type" if typed else "edge_attr"])
    model = kinds[kind](x.shape[1], width, len(hidden) + 1, int(y.max()) + 1, **NORMS[norm], **own)
    model.load_state_dict(load_file(exported), strict=True)
    model.to(dtype)
    name, keywords = optimizer
    steps = getattr(torch.optim, name)(model.parameters(), **keywords)

    def loss_on(nodes):
        return torch.nn.functional.cross_entropy(model(x, edges, **given)[nodes], y[nodes])

    losses = []
    for _ in range(epochs):
        model.train()
        steps.zero_grad()
        loss = loss_on(train)
        loss.backward()
        steps.step()
        model.eval()
        with torch.no_grad():
            losses.append((loss.item(), loss_on(val).item()))
    return np.array(losses), {name: value.numpy() for name, value in model.state_dict().items()}


def _with_edge_attributes(models):
    """PyG's stack of layers around two convolutions that it has no model for."""
    from torch_geometric.nn import GINEConv, RGCNConv

    class Relational(RGCNConv):
        def forward(self, x, edge_index, edge_attr):
            return super().forward(x, edge_index, edge_attr)

    class RGCN(models.GCN):
        supports_edge_weight, supports_edge_attr = False, True

        def init_conv(self, inputs, outputs, **own):
            return Relational(inputs, outputs, **own)

    class GINE(models.GIN):
        supports_edge_attr = True

        def init_conv(self, inputs, outputs, **own):
            return GINEConv(super().init_conv(inputs, outputs).nn, **own)

    return {"rgcn": RGCN, "gine": GINE}
