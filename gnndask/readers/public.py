"""Public data sets by name, downloaded once into a cache."""

from __future__ import annotations

import sys
import tempfile
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Any

from gnndask.errors import InputError
from gnndask.graph.cache import cache_folder
from gnndask.readers.array_files import open_zip
from gnndask.readers.planetoid import PARTS

TIMEOUT_SECONDS = 30


@dataclass(frozen=True)
class Download:
    """Where a public data set's files are."""

    base_url: str
    files: tuple[str, ...]
    inside: str = ""  # the graph's folder within a zip file


def _planetoid(name: str) -> Download:
    url = "https://github.com/kimiyoung/planetoid/raw/master/data"
    return Download(url, tuple(f"ind.{name}.{part}" for part in PARTS))


def _heterophily(name: str) -> Download:
    url = "https://github.com/yandex-research/heterophilous-graphs/raw/main/data"
    return Download(url, (f"{name.replace('-', '_')}.npz",))


def _ogb(name: str) -> Download:
    return Download("https://snap.stanford.edu/ogb/data/nodeproppred", (f"{name}.zip",), name)


_HETEROPHILY = (
    *("roman-empire", "amazon-ratings", "minesweeper", "tolokers", "questions"),
    *("chameleon-filtered", "chameleon-filtered-directed", "squirrel-filtered"),
)
PUBLIC = {
    **{name: _planetoid(name) for name in ("cora", "citeseer", "pubmed")},
    **{name: _heterophily(name) for name in _HETEROPHILY},
    "reddit": Download("https://data.dgl.ai/dataset", ("reddit.zip",)),
    **{f"ogbn-{name}": _ogb(name) for name in ("arxiv", "products")},
}


def known_checksums() -> dict[str, str]:
    """SHA-256 by file name. A file that is not listed is not checked."""
    lines = files(__package__).joinpath("checksums.txt").read_text().splitlines()
    return {name: digest for digest, name in map(str.split, lines)}


def fetch(name: str) -> Path:
    """The path to read the data set from. Files already in the cache need no network."""
    download = PUBLIC[name]
    folder = cache_folder() / name
    first, unpacked = folder / download.files[0], folder / "unpacked"
    if not unpacked.is_dir():
        folder.mkdir(parents=True, exist_ok=True)
        for file in download.files:
            _download(name, file, folder)
    if first.suffix != ".zip":
        return first if len(download.files) == 1 else folder
    if not unpacked.is_dir():
        _unpack(first, unpacked)
    return unpacked / download.inside


def _download(name: str, file: str, folder: Path) -> None:
    import pooch

    download = PUBLIC[name]
    url, bar = f"{download.base_url}/{file}", _Bar(file)
    downloader = pooch.HTTPDownloader(progressbar=bar, chunk_size=1 << 18, timeout=TIMEOUT_SECONDS)
    logger = pooch.get_logger()
    level = logger.level
    logger.setLevel("WARNING")
    try:
        pooch.retrieve(url, known_checksums().get(file), file, folder, downloader=downloader)
    except (OSError, ValueError) as error:
        cause = f"it could not be fetched ({type(error).__name__})"
        if (response := getattr(error, "response", None)) is not None:
            cause = f"the server answered {response.status_code}"
        elif not isinstance(error, OSError):
            cause = "it does not match its checksum"
        raise InputError(
            f"Cannot get {name} from {url}: {cause}. Download {', '.join(download.files)} from "
            f"{download.base_url}/ by other means, into {folder}."
        ) from None
    finally:
        bar.close()
        logger.setLevel(level)


def _unpack(archive_path: Path, folder: Path) -> None:
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".unpacking-") as scratch:
        try:
            with open_zip(archive_path) as archive:
                archive.extractall(Path(scratch) / "files")  # zipfile keeps names inside it
        except InputError as error:
            raise InputError(f"{error} Delete the file to download it again.") from None
        if not folder.exists():  # another process may have been quicker
            (Path(scratch) / "files").rename(folder)


class _Bar:
    """The part of tqdm's interface that pooch calls, drawn by Rich."""

    def __init__(self, file: str) -> None:
        self.file, self.total = file, 0
        self.progress: Any = None

    def update(self, size: int) -> None:
        from rich.console import Console
        from rich.progress import BarColumn, DownloadColumn, Progress, TimeRemainingColumn

        if self.progress is None:
            print(f"Downloading {self.file}", file=sys.stderr)
            console = Console(stderr=True)
            columns = BarColumn(), DownloadColumn(), TimeRemainingColumn()
            hidden = not console.is_terminal
            self.progress = Progress(*columns, console=console, transient=True, disable=hidden)
            self.task = self.progress.add_task("", total=self.total or None)
            self.progress.start()
        self.progress.advance(self.task, size)

    def reset(self) -> None:
        """pooch rewinds the bar only to fill it exactly."""

    def close(self) -> None:
        if self.progress is not None and not self.progress.disable:
            self.progress.stop()
