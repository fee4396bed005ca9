import hashlib
import shutil
import threading
from dataclasses import replace
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from gnndask.errors import InputError
from gnndask.readers import public
from gnndask.readers.arrays import from_arrays
from gnndask.readers.load import load
from tests.graph.content import content, random_arrays
from tests.readers import writers

ARRAYS = random_arrays(0)


class Handler(SimpleHTTPRequestHandler):
    def copyfile(self, source, output):
        output.write(source.read(self.server.most_bytes))

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Serves `tmp_path/site` on loopback, and points every data set at it."""
    (site := tmp_path / "site").mkdir()
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=site)) as server:
        server.site, server.most_bytes = site, -1
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        for name, download in public.PUBLIC.items():
            monkeypatch.setitem(public.PUBLIC, name, replace(download, base_url=url))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("GNNDASK_CACHE", str(tmp_path / "cache"))
        monkeypatch.chdir(tmp_path)
        yield server
        server.shutdown()


def cached_files(tmp_path):
    return [path for path in (tmp_path / "cache").rglob("*") if path.is_file()]


def test_a_download_is_checked_and_then_cached(server, monkeypatch, capsys):
    path = writers.heterophily(server.site, ARRAYS, "roman_empire.npz")
    checksums = {path.name: hashlib.sha256(path.read_bytes()).hexdigest()}
    monkeypatch.setattr(public, "known_checksums", lambda: checksums)
    expected = content(from_arrays(**ARRAYS, undirected=True))
    assert content(load("roman-empire")) == expected
    assert capsys.readouterr() == ("", "Downloading roman_empire.npz\n")
    path.unlink()
    assert content(load("Roman_Empire")) == expected


@pytest.mark.parametrize(
    ("name", "archive", "inside", "write"),
    [("ogbn-arxiv", "arxiv", "arxiv", writers.ogb), ("reddit", "reddit", "", writers.reddit)],
)
def test_zip_files_are_unpacked(name, archive, inside, write, server, tmp_path):
    (folder := tmp_path / "files" / inside).mkdir(parents=True)
    write(folder, ARRAYS)
    shutil.make_archive(server.site / archive, "zip", tmp_path / "files")
    assert content(load(name)) == content(from_arrays(**ARRAYS))


def test_planetoid_downloads_every_part(server):
    for path in list(writers.planetoid(server.site, ARRAYS).iterdir()):
        path.rename(path.with_name(path.name.replace(".g.", ".pubmed.")))
    assert content(load("pubmed")) == content(load(server.site))


def test_failed_downloads_leave_nothing(server, tmp_path):
    with pytest.raises(InputError, match="the server answered 404"):
        load("tolokers")
    writers.heterophily(server.site, ARRAYS, "tolokers.npz")
    with pytest.raises(InputError, match="does not match its checksum"):
        load("tolokers")
    writers.heterophily(server.site, ARRAYS, "questions.npz")
    server.most_bytes = 100
    with pytest.raises(InputError, match="could not be fetched"):
        load("questions")
    assert not cached_files(tmp_path)


def test_a_damaged_zip_file_is_not_unpacked(server, tmp_path):
    (server.site / "reddit.zip").write_text("<html>Sign in</html>")
    with pytest.raises(InputError, match="Delete the file"):
        load("reddit")
    assert [path.name for path in (tmp_path / "cache/reddit").iterdir()] == ["reddit.zip"]


def test_with_no_network_the_message_says_where_to_put_the_file(server, tmp_path):
    server.shutdown()
    server.server_close()
    with pytest.raises(InputError, match=r"Download questions\.npz from") as refusal:
        load("questions")
    folder = tmp_path / "cache/questions"
    assert str(folder) in str(refusal.value)
    writers.heterophily(folder, ARRAYS, "questions.npz")
    assert load("questions").nodes == 30
