"""A proxy on loopback that makes the tests' S3 server as unreliable as a test wants."""

import threading
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

HANG_UP = "hang up"
ERRORS = {500: "InternalError", 503: "SlowDown", 403: "InvalidAccessKeyId"}


class _Server(ThreadingHTTPServer):
    request_queue_size = 128  # With the usual 5, a burst of connections waits a second for TCP to try again.


@contextmanager
def unreliable(endpoint, fate):
    """Yield an endpoint. `fate(method, path)` gives an error status, HANG_UP, or None to pass it on."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def relay(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            if (verdict := fate(self.command, self.path)) == HANG_UP:
                self.close_connection = True
            elif verdict:
                error = f"<Error><Code>{ERRORS[verdict]}</Code><Message>{ERRORS[verdict]}</Message></Error>"
                self.answer(verdict, {}, error.encode())
            else:
                with closing(HTTPConnection(urlsplit(endpoint).netloc)) as server:
                    server.request(self.command, self.path, body, dict(self.headers))
                    reply = server.getresponse()
                    self.answer(reply.status, dict(reply.getheaders()), reply.read())

        def answer(self, status, headers, body):
            headers.pop("Transfer-Encoding", None)
            with suppress(ConnectionError):  # The client may have given up.
                self.send_response_only(status)
                for name, value in ({"Content-Length": len(body)} | headers).items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(b"" if self.command == "HEAD" else body)

        do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay

    with _Server(("127.0.0.1", 0), Handler) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{proxy.server_port}"
        finally:
            proxy.shutdown()
