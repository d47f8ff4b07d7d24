"""Parses answers into samples, and aggregates samples across pods and over time.

Nothing here does I/O or reads a clock. Times are monotonic seconds, and the caller passes them in.
"""
