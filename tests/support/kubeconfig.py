import json


def kubeconfig(cluster=(), user=(), context=()):
    """Returns the bytes of a kubeconfig with one context. Each argument adds or replaces fields."""
    return json.dumps(
        {
            "current-context": "a",
            "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a", **dict(context)}}],
            "clusters": [{"name": "a", "cluster": {"server": "https://127.0.0.1", **dict(cluster)}}],
            "users": [{"name": "a", "user": dict(user)}],
        }
    ).encode()
