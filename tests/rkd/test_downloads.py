"""Downloads, from a server on loopback with a certificate made for the test."""

import hashlib
import http.server
import pickle
import shutil
import ssl
import subprocess
import threading

import pytest

from rkd import RkdError
from rkd.data.datasets import download
from rkd.data.load import load_graph

CONTENT = b"the raw file"


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Length", str(len(CONTENT)))
        self.end_headers()
        self.wfile.write(
            {"/short": CONTENT[:3], "/altered": CONTENT.upper()}.get(self.path, CONTENT)
        )


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """Its address and its certificate."""
    if not shutil.which("openssl"):
        pytest.skip("openssl is not installed")
    folder = tmp_path_factory.mktemp("tls")
    command = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 1 "
        "-subj /CN=test -addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out cert.pem"
    )
    subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "cert.pem", folder / "key.pem")
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as listening:
        listening.socket = context.wrap_socket(listening.socket, server_side=True)
        threading.Thread(target=listening.serve_forever, args=(0.05,), daemon=True).start()
        yield f"https://127.0.0.1:{listening.server_port}", folder / "cert.pem"
        listening.shutdown()


@pytest.fixture
def fetched(server, tmp_path, monkeypatch):
    monkeypatch.setenv("RKD_DATA", str(tmp_path))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("SSL_CERT_FILE", str(server[1]))
    monkeypatch.setattr(download, "CHECKSUMS", f"{hashlib.sha256(CONTENT).hexdigest()}  file")
    return lambda path: download.raw_folder(
        "Set", lambda root: download.download(server[0] + path, root / "raw/file")
    )


def test_a_good_file_is_kept_and_checked_again_at_each_use(fetched):
    raw = fetched("/good")
    assert (raw / "file").read_bytes() == CONTENT
    (raw / "file").write_bytes(CONTENT[:3])
    with pytest.raises(RkdError, match="cut short or altered"):
        fetched("/good")


@pytest.mark.parametrize(
    ("path", "message"),
    [("/short", "9 bytes early"), ("/altered", "SHA-256"), ("/untrusted", "CERTIFICATE_VERIFY")],
)
def test_a_bad_download_leaves_nothing(fetched, tmp_path, monkeypatch, path, message):
    if path == "/untrusted":
        monkeypatch.delenv("SSL_CERT_FILE")
    with pytest.raises(RkdError, match=f"could not be downloaded .*{message}.* Put its raw files"):
        fetched(path)
    assert not list((tmp_path / "Set").iterdir())


@pytest.mark.parametrize(("name", "message"), [("Cora", "altered"), ("PubMed", "no checksum")])
def test_no_pickle_is_loaded_without_its_checksum(tmp_path, monkeypatch, name, message):
    monkeypatch.setenv("RKD_DATA", str(tmp_path))
    (tmp_path / name / "raw").mkdir(parents=True)
    (tmp_path / name / f"raw/ind.{name.lower()}.x").write_bytes(pickle.dumps([]))
    with pytest.raises(RkdError, match=message):
        load_graph(name)


def test_users_can_vouch_for_a_pickle(fetched):
    raw = fetched("/good")
    (raw / "other").write_bytes(CONTENT)
    (raw / "SHA256SUMS").write_text(f"{hashlib.sha256(CONTENT).hexdigest()}  other\n")
    assert download.raw_folder("Set", None, pickles=["other"]) == raw
