"""The operator measures, scales, dispatches pods, validates policies and writes their status."""
