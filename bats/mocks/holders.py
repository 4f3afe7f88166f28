"""Prints those of the pids on standard input whose own memory holds $TOKEN. A guest's memory is passed over."""
import os
import sys

LARGEST = 64 << 20

for pid in sys.stdin.read().split():
    with open(f"/proc/{pid}/maps") as maps, open(f"/proc/{pid}/mem", "rb", 0) as memory:
        for span, access, *_ in map(str.split, maps):
            start, end = (int(address, 16) for address in span.split("-"))
            if access == "rw-p" and end - start < LARGEST:
                if os.environb[b"TOKEN"] in os.pread(memory.fileno(), end - start, start):
                    print(pid)
                    break
