"""Holds the built-in plugins. Each module is named after its field in the spec; `policy.py` lists them."""
