"""Writes the arrays of `random_arrays` in each format. A writer returns the path to load."""

import csv
import pickle
import struct
from collections import defaultdict

import networkx
import numpy as np
from scipy import io, sparse

MASKS = ("train_mask", "val_mask", "test_mask")


def split_words(arrays, words):
    return np.select([arrays[mask] for mask in MASKS], words[:3], words[3])


def adjacency(arrays):
    ends, nodes = arrays["edge_index"], len(arrays["y"])
    return sparse.coo_matrix((np.ones(ends.shape[1]), tuple(ends)), (nodes, nodes))


def array_folder(folder, arrays):
    for name, array in arrays.items():
        np.save(folder / name, array)
    return folder


def npz(folder, arrays):
    np.savez_compressed(folder / "graph.npz", **arrays)
    return folder / "graph.npz"


def heterophily(folder, arrays, name="graph_directed.npz"):
    masks = {f"{mask}s": arrays[mask][None] for mask in MASKS}
    nodes = {"node_features": arrays["x"], "node_labels": arrays["y"]}
    np.savez(folder / name, edges=arrays["edge_index"].T, **nodes, **masks)
    return folder / name


def csr_npz(folder, arrays, **more):
    matrices = {"adj": adjacency(arrays).tocsr(), "attr": sparse.csr_matrix(arrays["x"])}
    parts = {
        f"{name}_{part}": getattr(matrix, part)
        for name, matrix in matrices.items()
        for part in ("data", "indices", "indptr", "shape")
    }
    np.savez(folder / "graph.npz", **parts | {"labels": arrays["y"]} | more)
    return folder / "graph.npz"


def reddit(folder, arrays, layout="coo"):
    sparse.save_npz(folder / "reddit_graph.npz", adjacency(arrays).asformat(layout))
    types = split_words(arrays, [1, 2, 3, 0])
    np.savez(folder / "reddit_data.npz", feature=arrays["x"], label=arrays["y"], node_types=types)
    return folder


def ogb(folder, arrays, split="time", binary=False):
    def save(name, rows, style="%d"):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        np.savetxt(folder / f"{name}.csv.gz", rows, style, ",")

    for name, mask in zip(("train", "valid", "test"), MASKS, strict=True):
        save(f"split/{split}/{name}", np.flatnonzero(arrays[mask]))
    ends, y = arrays["edge_index"], arrays["y"]
    if binary:
        (folder / "raw").mkdir()
        counts = {"num_nodes_list": [len(y)], "num_edges_list": [ends.shape[1]]}
        np.savez(folder / "raw/data.npz", edge_index=ends, node_feat=arrays["x"], **counts)
        np.savez(folder / "raw/node-label.npz", node_label=y[:, None].astype(np.float32))
    else:
        save("raw/edge", ends.T)
        save("raw/node-feat", arrays["x"], "%.9g")
        save("raw/node-label", y)
        save("raw/num-node-list", [len(y)])
        save("raw/num-edge-list", [ends.shape[1]])
    return folder


def roc(folder, arrays, binary=True):
    nodes = len(arrays["y"])
    pairs = arrays["edge_index"].T.tolist()
    lists = [[u for u, v in pairs if v == node] + [node] for node in range(nodes)]
    sources = [source for found in lists for source in found]
    ends = np.cumsum([len(found) for found in lists])
    layout = f"<IQ{nodes}Q{len(sources)}I"
    (folder / "g.add_self_edge.lux").write_bytes(
        struct.pack(layout, nodes, len(sources), *ends, *sources)
    )
    if binary:
        arrays["x"].tofile(folder / "g.feats.bin")
    else:
        np.savetxt(folder / "g.feats.csv", arrays["x"], "%.9g", ",")
    np.savetxt(folder / "g.label", arrays["y"], "%d")
    np.savetxt(folder / "g.mask", split_words(arrays, ["Train", "Val", "Test", "None"]), "%s")
    return folder / "g"


def tables(folder, arrays):
    splits = split_words(arrays, ["train", "val", "test", ""])
    nodes = [["id", *(f"f{k}" for k in range(arrays["x"].shape[1])), "label", "split"]]
    nodes += [[f"n{row}", *x, arrays["y"][row], splits[row]] for row, x in enumerate(arrays["x"])]
    edges = [["source", "target"], *([f"n{u}", f"n{v}"] for u, v in arrays["edge_index"].T)]
    for name, rows in (("nodes.csv", nodes), ("edges.csv", edges)):
        with (folder / name).open("w", newline="") as file:
            csv.writer(file).writerows(rows)
    return folder


def matlab(folder, arrays):
    others = {name: arrays[name] for name in ("y", *MASKS)}
    io.savemat(folder / "g.mat", {"Network": adjacency(arrays), "X": arrays["x"], **others})
    return folder / "g.mat"


def network_file(folder, arrays, name):
    graph, splits = networkx.DiGraph(), split_words(arrays, ["train", "val", "test", ""])
    for row, x in enumerate(arrays["x"].tolist()):
        features = {f"f{k}": value for k, value in enumerate(x)}
        graph.add_node(row, **features, y=int(arrays["y"][row]), split=str(splits[row]))
    graph.add_edges_from(arrays["edge_index"].T.tolist())
    (networkx.write_gexf if "gexf" in name else networkx.write_graphml)(graph, folder / name)
    return folder / name


def planetoid(folder, arrays, protocol=2):
    """The first 5 nodes train, and the last 10, stored in another order, are the test."""
    x, y = sparse.csr_matrix(arrays["x"]), np.eye(3, dtype=np.int32)[arrays["y"]]
    test = np.roll(np.arange(len(y) - 10, len(y)), 3)
    graph = defaultdict(list, {node: [] for node in range(len(y))})
    for source, target in arrays["edge_index"].T.tolist():
        graph[source].append(target)
    parts = {"x": x[:5], "y": y[:5], "allx": x[:-10], "ally": y[:-10], "tx": x[test], "ty": y[test]}
    for name, value in (parts | {"graph": graph}).items():
        (folder / f"ind.g.{name}").write_bytes(pickle.dumps(value, protocol))
    np.savetxt(folder / "ind.g.test.index", test, "%d")
    return folder
