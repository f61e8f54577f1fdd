"""The benchmark's application, with a thread for each connection."""

import os
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from work import work


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self) -> None:
        work(self.path)
        # Unlike send_response, this logs nothing: only one side would pay for keeping the log.
        self.send_response_only(200)
        self.send_header("Content-Length", "0")
        self.end_headers()


class Server(ThreadingHTTPServer):
    # With the default of 5, a burst of connections waits a second for the kernel to try again.
    request_queue_size = 1024


if __name__ == "__main__":
    Server((os.environ["HOST"], int(os.environ["PORT"])), Handler).serve_forever()
