"""An API, a package registry and an image registry in one: server.py SITE PORT [CERTIFICATE_AND_KEY]

With a certificate it speaks TLS, and HTTP/2 as well. Each request's host, path and authorization go to SITE/../log.
"""
import base64
import gzip
import hashlib
import http.server
import json
import pathlib
import socket
import ssl
import sys
import threading

import h2.config
import h2.connection
import h2.events

SITE = pathlib.Path(sys.argv[1])
GO_ON = threading.Event()


def in_step():
    GO_ON.clear()
    yield b"first\n"
    yield b"second\n" if GO_ON.wait(120) else b"the first piece never came\n"


def answer(path, headers, body):
    """Returns the status, the headers, and either the body or its pieces."""
    given = headers.get("authorization", "")
    with open(SITE.parent / "log", "a") as log:
        print(headers.get("host") or headers[":authority"], path, given, file=log)
    if path == "/echo":
        forms = [given, json.dumps(given).replace("/", "\\/"), base64.b64encode(given.encode()).decode()]
        return 200, {"x-echo": given}, "\n".join(forms + [""]).encode()
    if path == "/dribble":
        return 200, {}, (bytes([byte]) for byte in given.encode() + b"\n")
    if path == "/gzip":
        return 200, {"content-encoding": "gzip"}, gzip.compress(given.encode())
    if path == "/stream":
        return 200, {}, in_step()
    if path == "/go-on":
        GO_ON.set()
    if path == "/sum":
        return 200, {}, hashlib.sha256(body).hexdigest().encode() + b"\n"
    file = SITE / path.lstrip("/")
    if file.is_dir():
        file /= "index.html"
    if not file.is_file():
        return 404, {}, b""
    kind = "application/vnd.oci.image.manifest.v1+json" if "/manifests/" in path else "text/html"
    return 200, {"content-type": kind}, file.read_bytes()


def serve_http2(stream):
    session = h2.connection.H2Connection(h2.config.H2Configuration(client_side=False, header_encoding="utf-8"))
    session.initiate_connection()
    changed = threading.Condition()
    requests = {}

    def reply(number, headers, body):
        status, fields, pieces = answer(headers[":path"], headers, bytes(body))
        with changed:
            session.send_headers(number, [(":status", str(status)), *fields.items()])
        for piece in [pieces] if isinstance(pieces, bytes) else pieces:
            while piece and headers[":method"] != "HEAD":
                with changed:
                    size = min(changed.wait_for(lambda: session.local_flow_control_window(number)), 16384)
                    session.send_data(number, piece[:size])
                piece = piece[size:]
        with changed:
            session.send_headers(number, [("x-trailer", headers.get("authorization", "none"))], end_stream=True)

    # One thread does all the I/O, since TLS allows no more.
    while True:
        with changed:
            output = session.data_to_send()
        stream.settimeout(None)
        stream.sendall(output)
        stream.settimeout(0.005)
        try:
            data = stream.recv(65536)
        except TimeoutError:
            continue
        if not data:
            return
        with changed:
            for event in session.receive_data(data):
                if isinstance(event, h2.events.RequestReceived):
                    requests[event.stream_id] = dict(event.headers), bytearray()
                elif isinstance(event, h2.events.DataReceived):
                    requests[event.stream_id][1].extend(event.data)
                    session.acknowledge_received_data(event.flow_controlled_length, event.stream_id)
                elif isinstance(event, h2.events.StreamEnded):
                    threading.Thread(target=reply, args=(event.stream_id, *requests.pop(event.stream_id))).start()
            changed.notify_all()


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        if isinstance(self.connection, ssl.SSLSocket):
            self.connection.do_handshake()
            if self.connection.selected_alpn_protocol() == "h2":
                return serve_http2(self.connection)
        super().handle()

    def read_body(self):
        if "transfer-encoding" not in self.headers:
            return self.rfile.read(int(self.headers.get("content-length", 0)))
        body = bytearray()
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return body

    def serve_web_socket(self):
        """Sends the authorization in two fragments with a ping between them, then repeats one message."""
        key = self.headers["sec-websocket-key"] + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
        self.send_response(101)
        self.send_header("upgrade", "websocket")
        self.send_header("connection", "upgrade")
        self.send_header("sec-websocket-accept", base64.b64encode(hashlib.sha1(key.encode()).digest()).decode())
        self.end_headers()
        given = self.headers.get("authorization", "no authorization").encode()
        for kind, payload in (0x01, given[:12]), (0x89, b""), (0x80, given[12:]):
            self.wfile.write(bytes([kind, len(payload)]) + payload)
        size, mask = self.rfile.read(2)[1] & 0x7F, self.rfile.read(4)
        self.wfile.write(bytes([0x81, size, *(byte ^ mask[at % 4] for at, byte in enumerate(self.rfile.read(size)))]))
        self.close_connection = True

    def do_GET(self):
        status, fields, pieces = answer(self.path, self.headers, self.read_body())
        if "upgrade" in self.headers:
            return self.serve_web_socket()
        whole = isinstance(pieces, bytes)
        self.send_response(status)
        fields.update({"content-length": len(pieces)} if whole else {"transfer-encoding": "chunked"})
        for name, value in fields.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "HEAD":
            return
        for piece in [pieces] if whole else pieces:
            self.wfile.write(piece if whole else b"%x\r\n%s\r\n" % (len(piece), piece))
        self.wfile.write(b"" if whole else b"0\r\n\r\n")

    do_HEAD = do_POST = do_PUT = do_GET


class Server(http.server.ThreadingHTTPServer):
    address_family = socket.AF_INET6
    request_queue_size = 64


server = Server(("::", int(sys.argv[2])), Handler)
if len(sys.argv) > 3:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(sys.argv[3])
    context.set_alpn_protocols(["h2", "http/1.1"])
    server.socket = context.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
print("ready", flush=True)
server.serve_forever()
