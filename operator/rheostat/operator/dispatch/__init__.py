"""Runs the DispatchPolicies that give pods a scheduler.

The API server sends each new pod to `Dispatcher.admit`, which finds the matching policy and asks its
`PodRunner` for a scheduler. The choice rests on the pods and Leases that `watches` follows. `status`
describes how a policy is doing, and `rescue` deletes the pods that wait on a dead scheduler.
"""
