"""Runs policy tests that are written in YAML. Each kind has a harness that drives the real decision code."""
