"""Downloads, against a server on loopback."""

import hashlib
import http.server
import os
import shutil
import ssl
import subprocess
import sys
import threading
import time
from types import SimpleNamespace

import pytest

from gnn_runner.data.download import RemoteFile, create_sha256_validator, read_files
from gnn_runner.errors import InputError
from tests.commands import read_results

CONTENT = bytes(range(256)) * 400
SHA256 = hashlib.sha256(CONTENT).hexdigest()


@pytest.fixture
def server(tmp_path, monkeypatch):
    state = SimpleNamespace(
        files={"/a.bin": CONTENT, "/b.bin": CONTENT}, requests=[], cut_short=False, delay=0, error_codes=[]
    )

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            state.requests.append(self.path)
            if state.error_codes:
                self.send_error(state.error_codes.pop(0))
                return
            if self.path not in state.files:
                self.send_error(404)
                return
            body = state.files[self.path]
            self.send_response(200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            time.sleep(state.delay)
            self.wfile.write(body[:100] if state.cut_short else body)

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as listener:
        threading.Thread(target=listener.serve_forever, args=(0.01,)).start()
        state.url, state.directory = f"http://127.0.0.1:{listener.server_port}/", tmp_path / "data" / "set"
        monkeypatch.setenv("GNN_RUN_DATA", str(tmp_path / "data"))
        monkeypatch.setenv("GNN_RUN_MIRROR", "")
        monkeypatch.setattr("gnn_runner.data.download.BACKOFF_SECONDS", 0.01)
        state.handler = Handler
        yield state
        listener.shutdown()


def read_remote_files(url, *names):
    return read_files("set", [RemoteFile(name, url, create_sha256_validator(SHA256)) for name in names])


def list_files(directory):
    return sorted(path.name for path in directory.iterdir() if path.suffix != ".lock")


def test_files_are_downloaded_once(server):
    for _ in range(2):
        assert read_remote_files(server.url, "a.bin", "b.bin") == {"a.bin": CONTENT, "b.bin": CONTENT}
    assert server.requests == ["/a.bin", "/b.bin"]


@pytest.mark.parametrize(("umask", "expected_mode"), [(0o022, 0o644), (0o002, 0o664), (0o077, 0o600)])
def test_file_mode_follows_umask(server, umask, expected_mode):
    previous_umask = os.umask(umask)
    try:
        read_remote_files(server.url, "a.bin")
    finally:
        os.umask(previous_umask)
    assert (server.directory / "a.bin").stat().st_mode & 0o777 == expected_mode


def test_transient_server_errors_are_retried(server):
    server.error_codes = [503, 429, 502]
    assert read_remote_files(server.url, "a.bin") == {"a.bin": CONTENT}


@pytest.mark.parametrize(("status_code", "expected_request_count"), [(503, 5), (404, 1)])
def test_persistent_error_reports_status_code(server, status_code, expected_request_count):
    server.error_codes = [status_code] * 10
    with pytest.raises(InputError, match=f"data: {status_code} "):
        read_remote_files(server.url, "a.bin")
    assert len(server.requests) == expected_request_count


@pytest.mark.skipif(not shutil.which("openssl"), reason="openssl is not installed")
def test_certificate_error_names_ca_bundle_variable(server, tmp_path, monkeypatch):
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    command = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*command.split(), "-out", certificate, "-keyout", key], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    with http.server.HTTPServer(("127.0.0.1", 0), server.handler) as listener:
        listener.socket = context.wrap_socket(listener.socket, server_side=True)
        threading.Thread(target=listener.serve_forever, args=(0.01,)).start()
        url = f"https://127.0.0.1:{listener.server_port}/"
        try:
            with pytest.raises(InputError, match=r"certificate verify failed.*REQUESTS_CA_BUNDLE"):
                read_remote_files(url, "a.bin")
            monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(certificate))
            assert read_remote_files(url, "a.bin") == {"a.bin": CONTENT}
        finally:
            listener.shutdown()


def test_progress_bar_is_shown_on_terminal(server, capsys, monkeypatch, caplog):
    caplog.set_level("INFO", "gnn_runner")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    read_remote_files(server.url, "a.bin")
    assert "100%" in capsys.readouterr().err


def test_concurrent_processes_download_once(server):
    server.delay = 0.5
    program = (
        "from gnn_runner.data.download import *\n"
        f"file = RemoteFile('a.bin', {server.url!r}, create_sha256_validator({SHA256!r}))\n"
        "print(len(read_files('set', [file])['a.bin']))"
    )
    processes = [subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE) for _ in range(8)]
    assert [int(process.communicate(timeout=120)[0]) for process in processes] == [len(CONTENT)] * 8
    assert server.requests == ["/a.bin"]
    assert list_files(server.directory) == ["a.bin"]


@pytest.mark.parametrize("fault", ["cut short", "wrong content", "not found"])
def test_failed_download_leaves_no_file(server, fault):
    server.cut_short = fault == "cut short"
    server.files = {"wrong content": {"/a.bin": b"<html>"}, "not found": {}}.get(fault, server.files)
    with pytest.raises(InputError, match=r"a\.bin"):
        read_remote_files(server.url, "a.bin")
    assert list_files(server.directory) == []
    server.cut_short, server.files = False, {"/a.bin": CONTENT}
    assert read_remote_files(server.url, "a.bin") == {"a.bin": CONTENT}


def test_offline_error_lists_files_urls_and_directory(server):
    read_remote_files(server.url, "a.bin")
    with pytest.raises(InputError) as failure:
        read_remote_files("http://127.0.0.1:1/", "a.bin", "b.bin")
    assert "b.bin  http://127.0.0.1:1/b.bin" in str(failure.value)
    assert str(server.directory) in str(failure.value)
    assert "a.bin" not in str(failure.value)


def test_corrupt_file_is_reported_and_not_overwritten(server):
    server.directory.mkdir(parents=True)
    (server.directory / "a.bin").write_bytes(CONTENT[:-1])
    with pytest.raises(InputError, match=r"a\.bin is corrupt"):
        read_remote_files(server.url, "a.bin")
    assert (server.directory / "a.bin").read_bytes() == CONTENT[:-1]


def test_complete_data_directory_is_not_modified(server):
    server.directory.mkdir(parents=True)
    (server.directory / "a.bin").write_bytes(CONTENT)
    read_remote_files(server.url, "a.bin")
    assert [path.name for path in server.directory.iterdir()] == ["a.bin"]


@pytest.fixture
def cora_files(real_data):
    return {
        path.name: path.read_bytes() for path in real_data("planetoid/ind.cora.x").parent.glob("ind.cora.*")
    }


def test_command_downloads_cora_from_mirror(cora_files, server, gnn_run, monkeypatch, tmp_path):
    from gnn_runner.experiments.components import _load_dataset

    _load_dataset.cache_clear()
    server.files = {f"/planetoid/{name}": content for name, content in cora_files.items()}
    monkeypatch.setenv("GNN_RUN_MIRROR", server.url)
    completed = gnn_run("dataset=cora", "trainer.max_epochs=2")
    assert "Downloading" in completed.err
    assert sorted(server.requests) == sorted(server.files)
    assert read_results(tmp_path)[0]["status"] == "done"
