"""The operator role. It measures, scales, dispatches pods, validates policies and writes their status."""
