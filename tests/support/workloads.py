"""Workloads for the simulated node. Keyword settings become the annotations in docs/sandbox.md."""

IMAGE = "rheostat.invalid/simulated-model"


def annotations(**settings):
    """Turns `start_delay="2s"` into sandbox.rheostat.dev/start-delay, and so on. None removes a setting."""
    return {
        f"sandbox.rheostat.dev/{name.replace('_', '-')}": None if value is None else str(value)
        for name, value in settings.items()
    }


def pod(name, labels=None, spec=None, **settings):
    """Returns a bare pod, with the label app=NAME unless `labels` is given. `spec` adds to its spec."""
    template = _template({"app": name} if labels is None else labels, spec, settings)
    template["metadata"]["name"] = name
    return {"apiVersion": "v1", "kind": "Pod", **template}


def deployment(name, replicas=1, labels=None, spec=None, pre_stop=0, **settings):
    """Returns a Deployment whose pods have the label app=NAME in addition to `labels`.

    A deleted pod goes on serving for `pre_stop` seconds. With none, it may drop a connection as it stops.
    """
    template = _template({"app": name, **(labels or {})}, spec, settings)
    if pre_stop:
        template["spec"]["containers"][0]["lifecycle"] = {"preStop": {"sleep": {"seconds": pre_stop}}}
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": name},
        "spec": {
            "replicas": replicas,
            "selector": {"matchLabels": {"app": name}},
            "template": template,
        },
    }


def model_servers(replicas):
    """Returns the Deployments that policies/two-models.yaml expects."""
    return [
        deployment(name, replicas, {"serving": "models", "model": model, "track": track})
        for name, model, track in (
            ("chat-stable", "chat", "stable"),
            ("chat-canary", "chat", "canary"),
            ("code", "code", "stable"),
        )
    ]


def configure(namespace, pod_name, **settings):
    """Changes the settings of a running pod."""
    namespace.patch("Pod", pod_name, {"metadata": {"annotations": annotations(**settings)}})


def vllm_page(queue=0, running=0, kv_cache=0.0, requests=0):
    """Returns a fixed vLLM metrics page for the `metrics` setting."""
    return (
        f"vllm:num_requests_waiting {queue}\n"
        f"vllm:num_requests_running {running}\n"
        f"vllm:kv_cache_usage_perc {kv_cache}\n"
        f"vllm:request_success_total {requests}\n"
    )


def _template(labels, spec, settings):
    container = {"name": "server", "image": IMAGE, "ports": [{"name": "http", "containerPort": 8000}]}
    return {
        "metadata": {"labels": labels, "annotations": annotations(**settings)},
        "spec": {"containers": [container], **(spec or {})},
    }
