"""Runs DispatchPolicies for pods: the webhook, the watches behind it, status and rescue."""
