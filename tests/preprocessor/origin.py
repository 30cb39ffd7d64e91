"""A web server on loopback that serves what a test gives it and remembers what it was asked."""

import contextlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Origin:
    def __init__(self, host="127.0.0.1", tls=None):
        self.pages = {}
        """By request target: bytes, or a function of the handler."""
        self.requests = []
        self.closing = threading.Event()
        origin = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                origin.requests.append((self.path, self.headers))
                page = origin.pages.get(self.path)
                with contextlib.suppress(ConnectionError):
                    if callable(page):
                        page(self)
                    else:
                        self.reply(200 if page else 404, page or b"")

            def reply(self, status, body=b"", **headers):
                self.send_response(status)
                for name, value in ({"Content_Length": len(body)} | headers).items():
                    if value is not None:
                        self.send_header(name.replace("_", "-"), value)
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer((host, 0), Handler)
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.port = self._server.server_port
        self.url = f"{'https' if tls else 'http'}://{host}:{self.port}"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def serve(self, target, page):
        self.pages[target] = page
        return self.url + target

    def stall(self, handler):
        """A page that begins and never ends."""
        handler.reply(200, b"x" * 1000, Content_Length=2000)
        self.closing.wait()

    def close(self):
        self.closing.set()
        self._server.shutdown()
        self._server.server_close()
