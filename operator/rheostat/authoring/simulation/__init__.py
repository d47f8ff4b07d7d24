"""Replays recorded metrics through a ScalingWindow: read a `Trace`, `replay` it, and report the outcome."""
