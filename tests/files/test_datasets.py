"""Data sets by name, from a server on loopback. The real URLs are never requested."""

import hashlib
import json
import shutil
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from types import SimpleNamespace

import pytest
from PIL import Image

from cdsr.cli.main import main
from cdsr.errors import CdsrError
from cdsr.files import datasets, downloading
from cdsr.files.datasets import get_dataset_directory
from cdsr.files.reading import find_images
from cdsr.files.samples import get_sample_path


@pytest.fixture
def server(tmp_path, monkeypatch):
    """A Set5 of two images on a local server, which is all that the list of downloads then holds."""
    (root := tmp_path / "site").mkdir()
    requests, failures = [], []

    class Handler(SimpleHTTPRequestHandler):
        def do_GET(self):
            if not failures:
                return super().do_GET()
            self.send_response(failures.pop(0))
            self.send_header("Retry-After", "0")
            self.send_header("Content-Length", "0")
            self.end_headers()

        def log_request(self, *args):
            requests.append(self.path)

        def log_message(self, *args):
            pass

    http_server = HTTPServer(("127.0.0.1", 0), partial(Handler, directory=root))
    threading.Thread(target=http_server.serve_forever, args=(0.01,), daemon=True).start()
    lines = ["set\tfile\tsha256\turl"]
    for name in ("cat", "coffee"):
        Image.open(get_sample_path(name)).crop((100, 100, 148, 140)).save(path := root / f"{name}.png")
        digest = hashlib.sha256(path.read_bytes()).hexdigest()
        lines.append(f"Set5\t{path.name}\t{digest}\thttp://127.0.0.1:{http_server.server_port}/{path.name}")
    (tmp_path / "downloads.tsv").write_text("\n".join(lines))
    monkeypatch.setattr(datasets, "DOWNLOADS", tmp_path / "downloads.tsv")
    monkeypatch.setattr(datasets, "TILED_DOWNLOADS", tmp_path / "wallpapers.tsv")
    monkeypatch.setenv("CDSR_DATA", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(downloading, "RETRY", downloading.RETRY.new(backoff_factor=0))
    monkeypatch.chdir(tmp_path)

    def stop():
        http_server.shutdown()
        http_server.server_close()

    url, cache = f"http://127.0.0.1:{http_server.server_port}", tmp_path / "cache" / "Set5"
    yield SimpleNamespace(root=root, url=url, requests=requests, failures=failures, cache=cache, stop=stop)
    stop()


def read_directory(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def test_a_set_is_downloaded_once_and_only_damage_is_fetched_again(server):
    assert get_dataset_directory("set5") == get_dataset_directory("Set5") == server.cache
    assert server.requests == ["/cat.png", "/coffee.png"]
    (server.cache / "cat.png").write_bytes(b"damaged")
    assert read_directory(get_dataset_directory("Set5")) == read_directory(server.root)
    assert server.requests[2:] == ["/cat.png"]


def test_a_wrong_file_is_not_kept(server):
    (server.root / "coffee.png").write_bytes(b"something else")
    with pytest.raises(CdsrError, match=r"coffee.png \(wrong SHA-256\)"):
        get_dataset_directory("Set5")
    assert [*read_directory(server.cache)] == ["cat.png"]


def test_a_missing_file_is_named(server):
    (server.root / "cat.png").unlink()
    with pytest.raises(CdsrError, match=r"cat.png \(HTTP 404\)"):
        get_dataset_directory("Set5")


def test_offline_the_error_says_where_to_put_the_files_and_that_works(server, capsys):
    server.stop()
    assert main(["evaluate", "bicubic", "--data", "Set5"]) == 1
    out, err = capsys.readouterr()
    assert not out and err.count("\n") == 1 and str(server.cache) in err and "ConnectionError" in err
    for name, data in read_directory(server.root).items():
        (server.cache / name).write_bytes(data)
    assert get_dataset_directory("Set5") == server.cache


def test_a_directory_takes_precedence_over_a_name(server, tmp_path):
    (tmp_path / "Set5").mkdir()
    assert get_dataset_directory("Set5").resolve() == tmp_path / "Set5" and not server.requests


def test_evaluate_downloads_by_name_but_not_for_a_model_that_does_not_fit(server, capsys):
    assert main(["evaluate", "wavecd-iso", "--data", "Set5", "--scale", "2"]) == 1 and not server.requests
    assert main(["evaluate", "bicubic", "--data", "Set5", "--json"]) == 0
    (result,) = json.loads(capsys.readouterr().out)["results"]
    assert (result["set"], len(result["images"]), result["notes"]) == ("Set5", 2, [])


def test_the_list_is_the_reference_one_and_fits_the_test_sets(shared):
    assert datasets.DOWNLOADS.read_bytes() == (shared / "data" / "downloads.tsv").read_bytes()
    assert datasets.TILED_DOWNLOADS.read_bytes() == (shared / "data" / "wallpapers.tsv").read_bytes()
    for name in ("Set5", "Set14", "BSD100"):
        assert datasets.is_complete(name, (shared / "data" / "test" / name).iterdir())


@pytest.mark.parametrize("statuses", [[429], [500, 502, 503, 504, 520]])
def test_a_busy_server_is_retried(server, statuses):
    server.failures += statuses
    assert read_directory(get_dataset_directory("Set5")) == read_directory(server.root)
    assert len(server.requests) == len(statuses) + 2


@pytest.mark.parametrize("status, request_count", [(503, 6), (403, 1)])
def test_retries_end_with_the_status(server, status, request_count):
    server.failures += [status] * 10
    with pytest.raises(CdsrError, match=rf"cat.png \(HTTP {status}\)"):
        get_dataset_directory("Set5")
    assert len(server.requests) == request_count


@pytest.fixture
def wallpapers(server):
    """A large photo, a small PNG, a small JPEG, and a small PNG that only a Debian package has."""
    gravel, lines = Image.open(get_sample_path("gravel")), ["set\tfile\tsha256\turl\tlicence"]
    for name, size in {
        "large.jpg": (2048, 1024),
        "small.png": (60, 40),
        "tiny.jpg": (60, 40),
        "deb.png": (9, 9),
    }.items():
        gravel.resize(size).save(path := server.root / name)
        url = "debian:package:usr/share/deb.png" if name == "deb.png" else f"{server.url}/{name}"
        lines.append(f"Wallpapers\t{name}\t{hashlib.sha256(path.read_bytes()).hexdigest()}\t{url}\tCC0")
    datasets.TILED_DOWNLOADS.write_text("\n".join(lines))
    return server.cache.with_name("Wallpapers")


def read_sizes(directory):
    return {path.name: Image.open(path).size for path in find_images(directory)}


def test_wallpapers_are_tiled_once_and_only_damage_is_made_again(server, wallpapers):
    expected = {"large-0.jpg": (512, 512), "large-1.jpg": (512, 512), "small.jpg": (60, 40)}
    assert get_dataset_directory("Wallpapers") == get_dataset_directory("wallpapers") == wallpapers
    assert read_sizes(wallpapers) == expected and sorted(server.requests) == ["/large.jpg", "/small.png", "/tiny.jpg"]
    (wallpapers / "large-1.jpg").write_bytes(b"damaged")
    assert read_sizes(get_dataset_directory("Wallpapers")) == expected and server.requests[3:] == ["/large.jpg"]


def test_photos_without_a_url_are_reported_until_they_are_supplied(server, wallpapers, caplog):
    originals = wallpapers.parent / "originals" / "Wallpapers"
    assert "deb.jpg" not in read_sizes(get_dataset_directory("Wallpapers"))
    assert "1 of 4 photos" in caplog.text and str(originals) in caplog.text
    caplog.clear()
    originals.mkdir(parents=True)
    (server.root / "deb.png").rename(originals / "deb.png")
    assert "deb.jpg" in read_sizes(get_dataset_directory("Wallpapers")) and not caplog.text


def test_offline_tiles_are_made_from_the_originals(server, wallpapers):
    originals = wallpapers.parent / "originals" / "Wallpapers"
    server.stop()
    with pytest.raises(CdsrError, match="ConnectionError") as error:
        get_dataset_directory("Wallpapers")
    assert str(originals) in str(error.value)
    shutil.copytree(server.root, originals, dirs_exist_ok=True)
    assert len(read_sizes(get_dataset_directory("Wallpapers"))) == 4


def test_graphics_are_generated_once_and_reproducibly(server, monkeypatch):
    monkeypatch.setattr(datasets, "GRAPHICS_COUNT", 5)
    paths = find_images(get_dataset_directory("graphics"))
    contents, modified = [path.read_bytes() for path in paths], paths[0].stat().st_mtime_ns
    assert len(set(contents)) == 5 and set(read_sizes(paths[0].parent).values()) == {(512, 512)}
    paths[3].unlink()
    assert [path.read_bytes() for path in find_images(get_dataset_directory("graphics"))] == contents
    assert paths[0].stat().st_mtime_ns == modified and not server.requests
