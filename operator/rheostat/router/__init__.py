"""The router holds connections for sleeping workloads, and sends each request to the best pod.

`main` starts one of the `runners` for each policy. A TCP connection for a ScalingWindow goes through
`tcp_proxy`. An HTTP request for a DispatchPolicy goes through `http_proxy` or `picker`, and both ask the
`balancer` for a pod. All of them report their work to the `activator`, which keeps the target awake and
wakes it from zero. Whatever they keep in memory, they first claim from the router's `capacity`.
"""
