"""Prints the first two messages of a WebSocket, and sends one between them: web_socket_client.py HOST PORT [TOKEN]

With a token it speaks TLS.
"""
import socket
import ssl
import sys

host, port, *token = sys.argv[1:]
stream = socket.create_connection((host, int(port)))
if token:
    stream = ssl.create_default_context().wrap_socket(stream, server_hostname=host)
lines = ["GET /socket HTTP/1.1", f"Host: {host}", "Upgrade: websocket", "Connection: Upgrade",
         "Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==", "Sec-WebSocket-Version: 13",
         *(f"Authorization: Bearer {each}" for each in token)]
stream.sendall("\r\n".join(lines + ["", ""]).encode())
reply = stream.makefile("rb")
assert b" 101 " in reply.readline()
while reply.readline().strip():
    pass


def print_message():
    kind = 0
    while kind not in (0x80, 0x81):
        kind, size = reply.read(2)
        print(reply.read(size).decode(), end="")
    print()


print_message()
stream.sendall(b"\x81\x85\1\1\1\1" + bytes(byte ^ 1 for byte in b"hello"))
print_message()
