"""Holds the tools for people who write policies. Only `explain` needs a cluster."""
