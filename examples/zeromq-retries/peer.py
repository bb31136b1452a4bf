"""Sends one job to worker.ts: python3 examples/zeromq-retries/peer.py [ENDPOINT]"""
import sys

import zmq

with zmq.Context() as context, context.socket(zmq.PUSH) as socket:
    socket.connect(sys.argv[1] if len(sys.argv) > 1 else "tcp://127.0.0.1:5555")
    socket.send_multipart([b"jobs", b"x-tenant: acme", b'{"id": 7,  "price": 1.10}'])
