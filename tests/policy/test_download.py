"""The hub's own client, against a server that stands in for the hub."""

import hashlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from rlworkbench.policy import download

WEIGHTS = bytes(range(256)) * 2**17  # 32 MB, which is several of the client's chunks


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """It holds back the second half of a file until `hub.may_finish` is set."""

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            is_there = self.path.endswith("/model.safetensors")
            self.send_response(200 if is_there else 404)
            self.send_header("X-Repo-Commit", "a" * 40)
            self.send_header("X-Error-Code", "" if is_there else "EntryNotFound")
            self.send_header("ETag", hashlib.sha256(WEIGHTS).hexdigest())
            self.send_header("Content-Length", str(len(WEIGHTS) * is_there))
            self.end_headers()
            return is_there

        def do_GET(self):
            if self.do_HEAD():
                self.wfile.write(WEIGHTS[: 2**24])
                server.may_finish.wait(60)
                self.wfile.write(WEIGHTS[2**24 :])

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.may_finish = threading.Event()
        server.handle_error = lambda *_: None  # a stopped client has hung up
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path))
        monkeypatch.setenv("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1")
        monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
        monkeypatch.setenv("TQDM_MININTERVAL", "0")
        monkeypatch.setattr(download, "HF_HUB_CACHE", tmp_path)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.may_finish.set()
        server.shutdown()


def test_a_download_stops_midway_leaves_no_part_and_can_start_again(hub, tmp_path):
    def stop(doing, done, total):
        if done:
            assert done < total and [*tmp_path.rglob("*.incomplete")]
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        download.download("some/model", stop)
    assert not [*tmp_path.rglob("*.incomplete")]
    hub.may_finish.set()
    heard = []
    download.download("some/model", lambda *progress: heard.append(progress))
    assert heard[-1] == ("Downloading model.safetensors: 0.03 of 0.03 GB", 2**25, 2**25)
    assert next(tmp_path.rglob("snapshots/*/model.safetensors")).read_bytes() == WEIGHTS
