"""Whether a store still holds what was written, without reading a large one at each start."""

from __future__ import annotations

import hashlib
import json
import logging
from contextlib import suppress
from pathlib import Path
from typing import Any

from gnndask.errors import InputError
from gnndask.graph.cache import cache_folder
from gnndask.graph.fingerprint import fingerprint, ids_digest
from gnndask.graph.graph import Graph
from gnndask.graph.store_files import LocalFiles, StoreFiles

SMALL_STORE = 16 << 20  # bytes, which take about 20 ms to verify
SAMPLE_BYTES = 256

log = logging.getLogger(__name__)


def describe_file(files: StoreFiles, name: str) -> dict[str, Any]:
    """A file's entry under `files` in the manifest."""
    return {"stamp": files.stamp(name), "sample": _sample(files, name)}


def check_samples(files: StoreFiles, manifest: dict[str, Any]) -> None:
    """Compare sampled bytes with the manifest, to find an overwritten file whatever its times."""
    for name, entry in manifest.get("files", {}).items():
        if _sample(files, name) != entry["sample"]:
            raise _changed(f"{files.location}/{name}")


def verify(graph: Graph, manifest: dict[str, Any]) -> None:
    """Read the whole store. Its ids are compared only where the manifest has their digest."""
    same_ids = "ids" not in manifest or ids_digest(graph) == manifest["ids"]
    if not same_ids or fingerprint(graph) != graph.fingerprint:
        raise _changed(str(graph.location))


def verify_if_in_doubt(graph: Graph, files: StoreFiles, manifest: dict[str, Any]) -> None:
    """Verify a small store, or a large one whose stamps differ from those last found sound."""
    names = [f"{name}.npy" for name in manifest["arrays"]]
    if sum(map(files.size, names)) <= SMALL_STORE:
        verify(graph, manifest)
        return
    stamps = {name: files.stamp(name) for name in names}
    if stamps == {name: entry["stamp"] for name, entry in manifest.get("files", {}).items()}:
        return
    path, known = _stamps_path(graph), None
    with suppress(OSError, ValueError):
        known = json.loads(path.read_bytes())
    if known == stamps:
        return
    remote = not isinstance(files, LocalFiles)
    if remote and known is None:  # an upload always has new stamps, and fetching it all is costly
        check_samples(files, manifest)
    else:
        log.info("Verifying %s, which has not been checked here as it is now.", files.location)
        verify(graph, manifest)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(stamps))
    except OSError as error:
        log.warning("Cannot write %s: %s. The store will be checked again.", path, error.strerror)


def _sample(files: StoreFiles, name: str) -> str:
    """A digest of the bytes before one third, two thirds and the end of a file."""
    size = files.size(name)
    ends = (size * third // 3 for third in (1, 2, 3))
    parts = (files.read(name, max(0, end - SAMPLE_BYTES), end) for end in ends)
    return hashlib.sha256(b"".join(parts)).hexdigest()[:16]


def _stamps_path(graph: Graph) -> Path:
    """The cache file for the stamps last found sound, since the store may be read-only."""
    key = json.dumps([graph.location, graph.fingerprint]).encode()
    return cache_folder() / "verified-stores" / f"{hashlib.sha256(key).hexdigest()[:32]}.json"


def _changed(origin: str) -> InputError:
    return InputError(f"{origin} has changed since the store was written. Prepare it again.")
