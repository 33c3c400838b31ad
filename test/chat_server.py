"""A webhook on loopback that answers as it is told."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

SECRET = "T000/B000/s3cr3t"


class ChatServer(ThreadingHTTPServer):
    """Gives ``answers`` in turn, then 200: (status, headers[, body]), "hang", "trickle", "drop"."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/services/{SECRET}"
        self.answers, self.requests, self.accepted = [], [], []
        self.closing = threading.Event()
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        payload = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append((self.path, self.headers["Content-Type"], payload))
        answer = self.server.answers.pop(0) if self.server.answers else (200, {})
        if self.headers["User-Agent"].startswith("Python-urllib"):  # As Cloudflare does.
            self.answer(403, {}, b"error code: 1010")
        elif answer == "hang":
            self.server.closing.wait()
        elif answer == "trickle":
            self.wfile.write(b"HTTP/1.1 200 OK\r\nServer: ")
            while not self.server.closing.wait(0.02):
                self.wfile.write(b"z")
        elif answer != "drop":
            if answer[0] == 200:
                self.server.accepted.append(payload["text"])
            self.answer(*answer)

    def do_GET(self):
        self.answer(200, {})

    def answer(self, status, headers, body=b""):
        self.send_response(status, f"About {self.path}")
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
