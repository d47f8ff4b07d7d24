"""Decides how many replicas a ScalingWindow wants, with no I/O and no clock. Start at `scaler.py`."""
