"""Runs ScalingWindows. `autoscaler.py` feeds the pure `Scaler`, and an actuator applies its decisions."""
