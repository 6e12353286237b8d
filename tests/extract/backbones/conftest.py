from dataclasses import replace
from functools import cache

import pytest
import torch

from extract.backbones import get_releases
from tests.parity import synthetic


@pytest.fixture(autouse=True)
def disabled_gradients():
    with torch.no_grad():
        yield


@pytest.fixture(scope="session")
def parity_file(tmp_path_factory):
    """A function from a manifest name to the path of its synthetic checkpoint."""
    directory = tmp_path_factory.mktemp("parity")

    @cache
    def write_checkpoint(manifest_name):
        path = directory / f"{manifest_name}.pth"
        torch.save(synthetic.build_checkpoint(manifest_name), path)
        return path

    yield write_checkpoint
    for path in directory.iterdir():  # 2 GB in total
        path.unlink()


@pytest.fixture
def serve_release(server, monkeypatch):
    """A function that points a release's URL at `server`. A response of None gives HTTP 404."""

    def serve_file(family, release_name, response):
        if response is not None:
            server.files["/weights"] = response
        releases = get_releases(family)
        release = replace(releases[release_name], urls=(f"{server.url}/weights",))
        monkeypatch.setitem(releases, release_name, release)

    return serve_file
