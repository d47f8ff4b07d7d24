"""Puts the routers in the path: gives each front a port, and writes the Services and EndpointSlices.

`wake` and `requests` say what a policy needs, through a `front`. The `publisher` makes the cluster agree.
"""
