"""Puts the routers into the path of a workload's traffic.

A *front* is one policy's router ports, together with the Services and EndpointSlices that lead to them.
`wake.py` and `requests.py` work out the front that a policy needs, and `publisher.py` writes its objects.
"""
