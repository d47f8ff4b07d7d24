"""Decides which scheduler gets a pod, and which pod gets a request.

This package does no I/O and reads no clock. The modules `pods` and `backlog` are about pods, and `requests`
is about HTTP requests. Both kinds of work are placed by the same filters and score.
"""
