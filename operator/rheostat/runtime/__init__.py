"""Provides what the three roles share: the process, its clock and CPU budget, and the reconcile loop."""
