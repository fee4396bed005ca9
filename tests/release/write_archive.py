"""Writes `19777a2.tar.xz`: files as that release stores them, and the results that it gives.

Run it in a checkout of the release, with this checkout on the path:

    PYTHONPATH=THIS_CHECKOUT python -m tests.release.write_archive

A later release gets an archive of its own. This one is never written by other code.
"""

import json
import shutil
import tarfile
import tempfile
from contextlib import chdir, suppress
from pathlib import Path

import numpy as np

import gnndask as gd
from tests.cli.commands import gnndask
from tests.release import program, samples

ARCHIVE = Path(__file__).with_name("19777a2.tar.xz")
NODES = 24
TABLES = "--edges edges.csv --nodes nodes.csv"
PREPARED_BY = {
    "tables": f"{TABLES} --label club --features age,taste --categorical town --standardize",
    "regression": f"{TABLES} --label spent,age --features taste --undirected",
    "sparse": "sparse.npz",
    "typed": f"{TABLES} --label club --features age,price --type-column kind --standardize",
}


def write_inputs():
    random = np.random.default_rng(0)
    edges = random.integers(NODES, size=(2, 70))
    lines = [f"n{source},n{target},{random.integers(1, 5) / 2}" for source, target in edges.T]
    Path("edges.csv").write_text("\n".join(["source,target,weight", *lines, ""]))
    for name in ("nodes.csv", "new-nodes.csv"):
        lines = ["id,kind,club,town,age,price,spent,taste"]
        for node in range(NODES):
            kind, price = ("item", f"{random.random():.2f}") if node % 2 else ("user", "")
            town, taste = random.choice(["Oslo", "Łódź"]), random.normal(size=2).round(2).tolist()
            age, spent = random.integers(18, 80), f"{random.normal(50, 9):.1f}"
            lines += [f'n{node},{kind},{"abc"[node % 3]},{town},{age},{price},{spent},"{taste}"']
        Path(name).write_text("\n".join([*lines, ""]), encoding="utf-8")
    x = (random.random((NODES, 64)) < 0.06).astype(np.float32)
    np.savez("sparse.npz", edge_index=edges, x=x, y=(random.random((NODES, 3)) < 0.5).astype(int))
    x, y = random.normal([0, 9000], 1, (NODES, 2)), random.normal(9000, 1, NODES)
    np.savez("offset.npz", edge_index=edges, x=x, y=y)


def command(line):
    result = gnndask(*line.split())
    assert result.returncode == 0, result.stderr
    return result.stdout


def stop(line):
    if line["epoch"] == samples.STOPPED_AFTER:
        raise KeyboardInterrupt


def write_runs():
    found = {}
    for name in samples.RUNS:
        run = samples.train(name, out=f"{name}.run")
        with suppress(KeyboardInterrupt):
            samples.train(name, out=f"{name}.stopped", on_epoch=stop)
        assert gd.load_run(f"{name}.stopped").summary["epochs"] == samples.STOPPED_AFTER
        found[name] = {"losses": samples.losses(run), "predictions": run.predict()}
    return found


def write_all(release):
    write_inputs()
    for name, arguments in PREPARED_BY.items():
        command(f"prepare {arguments} --out {name}.store")
    shutil.copytree(release / "launch", "launch", ignore=shutil.ignore_patterns("*.md", "*.sbatch"))
    graphs = {name: gd.load(f"{name}.store") for name in samples.STORES}
    found = {
        "prepared_by": PREPARED_BY,
        "graphs": {name: samples.described(graph) for name, graph in graphs.items()},
        "fingerprints": {name: graph.fingerprint for name, graph in graphs.items()},
        "runs": write_runs(),
        "longer": samples.losses(samples.train("tables", epochs=10)),
        "first_losses": {name: samples.first_losses(name) for name in samples.MODELS},
    }
    command("predict tables.run --edges edges.csv --nodes new-nodes.csv --out new.csv")
    Path("explanation.json").write_text(command("explain tables.run --node n3 --json"))
    with tempfile.TemporaryDirectory() as scratch:
        shutil.copytree(".", scratch, dirs_exist_ok=True)
        with chdir(scratch):
            for part in program.PARTS:
                found[part.__name__] = part()
    Path("expected.json").write_text(json.dumps(samples.plain(found)))

    for path in Path().glob("*/report.html"):  # its start marks it, and the rest is mostly BokehJS
        path.write_bytes(path.read_bytes()[:200])
    for path in Path().glob("*/summary.json"):
        path.write_text(path.read_text().replace(f"{Path.cwd()}/", ""))


def main():
    release = Path(gd.__file__).parents[1]
    assert release not in ARCHIVE.parents, "this is not the release's gnndask"
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        write_all(release)
        with tarfile.open(ARCHIVE, "w:xz") as archive:
            for path in sorted(filter(Path.is_file, Path().rglob("*"))):
                content = path.read_bytes()
                assert folder.encode() not in content and bytes(release) not in content, path
                archive.add(path)


if __name__ == "__main__":
    main()
