"""A web application on ports 8000 and 8001, for the tests of previews."""

import base64
import hashlib
import http.server
import threading


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        if key := self.headers["Sec-WebSocket-Key"]:
            return self.echo_frames(key)
        if self.path == "/cookies":
            self.wfile.write(b"HTTP/1.1 103 Early Hints\r\nSet-Cookie: early=1; Domain=localhost\r\n\r\n")
        self.send_response(200)
        if self.path == "/cookies":
            for cookie in ["own=1; Path=/; dOmain =localhost; Partitioned", "hutch_preview=x", "hutch_session=x"]:
                self.send_header("Set-Cookie", cookie)
            self.send_header("Clear-Site-Data", '"cookies"')
        body = f"{self.requestline}\n{self.headers}".encode() + self.rfile.read(int(self.headers["Content-Length"] or 0))
        self.send_header("Content-Length", len(body))
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_GET

    def do_PUT(self):
        """Sends each chunk back as it comes."""
        self.send_response(200)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        while line := self.rfile.readline():
            self.wfile.write(line)

    def echo_frames(self, key):
        self.send_response(101)
        self.send_header("Connection", "Upgrade")
        self.send_header("Upgrade", "websocket")
        accept = hashlib.sha1(f"{key}258EAFA5-E914-47DA-95CA-C5AB0DC85B11".encode()).digest()
        self.send_header("Sec-WebSocket-Accept", base64.b64encode(accept).decode())
        self.end_headers()
        while head := self.rfile.read(6):
            data = bytes(byte ^ head[2 + i % 4] for i, byte in enumerate(self.rfile.read(head[1] & 127)))
            self.wfile.write(bytes([head[0], len(data)]) + data)


for port in (8000, 8001):
    threading.Thread(target=http.server.ThreadingHTTPServer(("127.0.0.1", port), Handler).serve_forever).start()
print("listening", flush=True)
threading.Event().wait()
