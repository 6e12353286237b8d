import logging
import os
import threading
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from hypothesis import settings

os.environ.setdefault("OMP_NUM_THREADS", "1")  # pytest-xdist starts one process per core

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def isolated_cache_directories(tmp_path_factory):
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("ACTIONSPAN_CACHE", str(tmp_path_factory.mktemp("cache")))
        monkeypatch.setenv("TORCH_HOME", str(tmp_path_factory.mktemp("torch")))
        yield


@pytest.fixture(autouse=True)
def propagating_loggers():
    """Undo `configure_logging`, which disables the propagation that `caplog` needs."""
    for package in ("extract", "detect", "pipeline"):
        logger = logging.getLogger(package)
        logger.handlers = []
        logger.propagate = True
        logger.setLevel(logging.INFO)


@pytest.fixture(scope="session")
def real_data():
    data_directory = os.environ.get("ACTIONSPAN_TEST_DATA")
    if not data_directory:
        pytest.skip("needs real data, which may not be redistributed: set ACTIONSPAN_TEST_DATA")
    return Path(data_directory)


@pytest.fixture(scope="session")
def tiny_backbone(tmp_path_factory):
    """The options for a small timm model with seeded weights, which needs no download."""
    import timm
    import torch

    torch.manual_seed(0)
    model = timm.create_model("test_resnet", zero_init_last=False)
    weights_path = tmp_path_factory.mktemp("weights") / "tiny.pt"
    torch.save(model.state_dict(), weights_path)
    return {"backbone": "timm:test_resnet", "weights": str(weights_path)}


class _FileHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        if self.path not in self.server.files:
            self.send_error(HTTPStatus.NOT_FOUND)
            return
        response = self.server.files[self.path]
        body, extra_headers = response if isinstance(response, tuple) else (response, {})
        headers = {"Content-Length": len(body)} | extra_headers
        self.send_response(HTTPStatus.OK)
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def do_HEAD(self):
        self.send_error(HTTPStatus.NOT_FOUND)

    def log_message(self, *_):
        pass


class _FileServer(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _FileHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files = {}  # by URL path: a body, or (body, headers)
        self.requests = []  # the URL path of each GET request


@pytest.fixture
def server(tmp_path, monkeypatch):
    """An HTTP server on loopback, with an empty download directory for its clients."""
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "torch-home"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with _FileServer() as file_server:
        thread = threading.Thread(
            target=file_server.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True
        )
        thread.start()
        yield file_server
        file_server.shutdown()
