"""Implements `rheostat demo`. The `policies` folder links to policies/demo, so the wheel has those files."""
