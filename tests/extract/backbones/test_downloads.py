"""Downloading weights and class lists from a loopback server."""

import hashlib
import json
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPResponse

import pytest

from extract.backbones import FAMILIES, classifiers, get_releases, load_backbone
from extract.backbones.downloads import download_file, get_download_directory
from extract.common.errors import CommandError
from pipeline.cli.app import run_command

VALID_CONTENT = b"valid"
VALID_HASH = hashlib.sha256(VALID_CONTENT).hexdigest()
CORRUPT_CONTENT = b"corrupt"


def test_download_verifies_hash_prefix_in_file_name(server):
    url_path = f"/weights-{VALID_HASH[:8]}.pth"
    server.files[url_path] = CORRUPT_CONTENT
    with pytest.raises(CommandError, match="SHA-256"):
        download_file(server.url + url_path)


def test_download_replaces_corrupt_cached_file(server):
    url_path = f"/weights-{VALID_HASH[:8]}.pth"
    server.files[url_path] = VALID_CONTENT
    download_file(server.url + url_path).write_bytes(CORRUPT_CONTENT)
    assert download_file(server.url + url_path).read_bytes() == VALID_CONTENT


def test_download_verifies_pinned_sha256(server):
    url = f"{server.url}/weights.pyth#sha256={VALID_HASH}"
    server.files["/weights.pyth"] = CORRUPT_CONTENT
    corrupt_hash = hashlib.sha256(CORRUPT_CONTENT).hexdigest()
    with pytest.raises(CommandError, match=f"its SHA-256 is {corrupt_hash}"):
        download_file(url)
    server.files["/weights.pyth"] = VALID_CONTENT
    assert download_file(url).read_bytes() == VALID_CONTENT


def test_concurrent_downloads_never_expose_a_partial_file(server, monkeypatch):
    content = bytes(range(256)) * 40_000
    server.files["/weights.pth"] = content
    url = f"{server.url}/weights.pth"
    path = get_download_directory() / "weights.pth"
    visible_sizes = set()
    read_response = HTTPResponse.read

    def record_size_and_read(response, byte_count):
        if path.exists():
            visible_sizes.add(path.stat().st_size)
        return read_response(response, byte_count)

    monkeypatch.setattr(HTTPResponse, "read", record_size_and_read)
    with ThreadPoolExecutor(8) as pool:
        contents = set(pool.map(lambda _: download_file(url).read_bytes(), range(16)))
    assert contents == {content}
    assert visible_sizes <= {len(content)}
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize(
    ("response", "expected_message"),
    [
        (None, "404"),
        ((b"<html>", {"Content-Type": "text/html"}), "web page"),
        ((b"half", {"Content-Length": 1000}), "stopped at 4"),
    ],
)
def test_failed_download_reports_url_and_leaves_no_file(
    server, serve_release, tmp_path, response, expected_message
):
    serve_release("slowfast", "kinetics400", response)
    pattern = rf"{server.url}/weights.*{expected_message}.*--weights FILE"
    with pytest.raises(CommandError, match=pattern):
        load_backbone("slowfast")
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


def test_offline_mode_uses_verified_files_and_sends_no_request(server, monkeypatch):
    server.files["/weights.pth"] = VALID_CONTENT
    server.files["/other.pth"] = VALID_CONTENT
    url = f"{server.url}/weights.pth#sha256={VALID_HASH}"
    path = download_file(url)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert download_file(url) == path
    with pytest.raises(CommandError, match=r"other\.pth does not exist, and HF_HUB_OFFLINE"):
        download_file(f"{server.url}/other.pth")
    assert server.requests == ["/weights.pth"]


def test_default_slowfast_file_must_match_pinned_sha256(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    (tmp_path / "hub/checkpoints").mkdir(parents=True)
    (tmp_path / "hub/checkpoints/SLOWFAST_8x8_R50.pyth").write_bytes(CORRUPT_CONTENT)
    expected_hash = "454f39e1c1f985df2bee2aa27887ed53ff56e74ed8b8cca11203a1a1264d7cc2"
    with pytest.raises(CommandError, match=f"does not match SHA-256 {expected_hash}"):
        load_backbone("slowfast")


def test_release_urls_have_unique_file_names():
    urls = set()
    for family in FAMILIES:
        for release in get_releases(family).values():
            urls.update(release.urls)
    file_names = {url.rpartition("/")[2].casefold() for url in urls}
    assert len(file_names) == len(urls) > 15


def test_backbones_fetch_downloads_weights_and_class_names(
    server, serve_release, parity_file, monkeypatch
):
    serve_release("r2plus1d", "tsp-activitynet", parity_file("r2plus1d34-tsp").read_bytes())
    monkeypatch.setitem(classifiers.CLASS_LIST_URLS, "ActivityNet", f"{server.url}/names.json")
    server.files["/names.json"] = json.dumps(list(range(200))).encode()
    assert run_command(["backbones", "--fetch", "r2plus1d", "--weights", "tsp-activitynet"]) == 0
    server.files.clear()
    names = load_backbone("r2plus1d", "tsp-activitynet").classifier.load_class_names()
    assert names["action"][-1] == "199"


def test_backbones_command_lists_releases(capsys):
    assert run_command(["backbones"]) == 0
    assert "tsp-thumos14" in capsys.readouterr().out
