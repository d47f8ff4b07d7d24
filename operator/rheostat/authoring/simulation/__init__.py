"""Replays recorded metrics through a ScalingWindow. Start reading at `Simulation` in replay.py."""
