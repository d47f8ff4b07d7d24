"""Decides how a node's resources are divided between its pods. There is no I/O and no clock here.

The agent and `rheostat test` pass in a `NodeState` and the time. The `Arbiter` lets each plugin decide, and
combines their allocations into grants. `plan` then turns the grants into settings for each cgroup.
"""
