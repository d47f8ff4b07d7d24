"""Runs ScalingWindows: feeds each one's pure `Scaler`, and carries its decisions out through /scale."""
