"""Defines the MetricSource kind, and runs its sources.

`interface.py` says what a provider is, and `builtin/` has one file for each provider. `spec.py` builds the
resource's model from them. `registry.py` keeps the running sources of a process for policies to read.
"""
