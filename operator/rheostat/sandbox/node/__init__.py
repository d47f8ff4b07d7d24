"""Simulates a node. It takes the place of a kubelet, and runs each pod as a small model server."""

NAME = "sandbox"
PORT = 8000
