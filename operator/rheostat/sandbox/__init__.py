"""Runs a real Kubernetes control plane and a simulated node on loopback, to try out and test Rheostat."""


class SandboxError(Exception):
    """Reports that the sandbox cannot continue. The message is written for the user."""
