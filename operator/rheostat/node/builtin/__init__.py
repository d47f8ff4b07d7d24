"""The built-in plugins. Each module is named after its field in the spec, and `policy.py` lists them."""
