"""HTTP on loopback: a plain client, and a load balancer whose servers take turns."""

import http.client
import itertools
import json
import ssl
import subprocess
import threading
import urllib.request
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def fetch(url, body=None):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(f"http://{url}", body, timeout=30) as reply:
        return json.load(reply)


class Forwarder(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def do_GET(self):
        proxy, body = self.server, self.rfile.read(int(self.headers.get("content-length", 0)))
        proxy.seen.append((self.headers, len(body)))
        with closing(http.client.HTTPConnection(next(proxy.turns), timeout=30)) as link:
            link.request(self.command, self.path, body, dict(self.headers))
            data = (reply := link.getresponse()).read()
        self.send_response(reply.status)
        if length := reply.getheader("Inference-Header-Content-Length"):
            self.send_header("Inference-Header-Content-Length", length)
        if proxy.chunked:
            self.send_header("Transfer-Encoding", "chunked")
            data = b"".join(b"%x\r\n%s\r\n" % (len(p), p) for p in (data[:9], data[9:], b""))
        else:
            self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)
        self.close_connection = proxy.hangs_up

    do_POST = do_GET

    def log_message(self, *arguments):
        pass


@contextmanager
def proxy_to(*servers, certificate=None, chunked=False, hangs_up=False):
    with ThreadingHTTPServer(("127.0.0.1", 0), Forwarder) as proxy:
        proxy.turns, proxy.seen = itertools.cycle(servers), []
        proxy.chunked, proxy.hangs_up = chunked, hangs_up
        proxy.url = f"127.0.0.1:{proxy.server_address[1]}"
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate)
            proxy.socket = context.wrap_socket(proxy.socket, server_side=True)
        threading.Thread(target=proxy.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield proxy
        finally:
            proxy.shutdown()


def loopback_certificate(file):
    """Self-signed, with its key."""
    options = "-x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=loopback"
    names = "-addext", "subjectAltName=IP:127.0.0.1"
    command = ["openssl", "req", *options.split(), *names, "-keyout", "-", "-out", "-"]
    file.write_bytes(subprocess.check_output(command, stderr=subprocess.DEVNULL))
    return file
