"""A real Deployment whose pods report a queue that the test sets, and the policies that scale it."""

import json

from tests.support.waiting import eventually

NAME = "worker"

_MANIFESTS = """
apiVersion: apps/v1
kind: Deployment
metadata: {name: worker}
spec:
  replicas: 1
  selector: {matchLabels: {app: worker}}
  template:
    metadata: {labels: {app: worker}}
    spec:
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 0
      containers:
      - name: worker
        image: %(image)s
        command: [sh, -c, "echo queue 0 > /tmp/metrics && exec httpd -f -p 8000 -h /tmp"]
---
apiVersion: rheostat.dev/v1alpha1
kind: MetricSource
metadata: {name: worker}
spec:
  interval: 500ms
  staleAfter: 10s
  pods: {selector: {matchLabels: {app: worker}}, port: 8000}
  metrics: [{name: queue, series: queue}]
---
apiVersion: rheostat.dev/v1alpha1
kind: ScalingWindow
metadata: {name: worker}
spec:
  target: {name: worker}
  sources: [worker]
  maxReplicas: 4
  rules: [{name: backlog, window: 2s, aggregate: max, replicas: metrics.queue / 10.0}]
  behavior: {scaleDown: {stabilizationWindowSeconds: 0}}
"""


class QueueApp:
    """A Deployment whose policy asks for one replica for ten queued requests. Only its first pod queues."""

    def __init__(self, namespace, image, queue):
        self._namespace = namespace
        self._manifests = _MANIFESTS % {"image": json.dumps(image)}
        namespace.apply(self._manifests)
        (pod,) = namespace.wait_for_pods(f"app={NAME}", 1)
        self._pod = pod["metadata"]["name"]
        last_to_go = {"controller.kubernetes.io/pod-deletion-cost": "1"}
        namespace.patch("Pod", self._pod, {"metadata": {"annotations": last_to_go}})
        eventually(lambda: namespace.kubectl("exec", self._pod, "--", "cat", "/tmp/metrics").stdout)
        self.report(queue)

    def report(self, queue):
        script = f"echo queue {queue} > /tmp/next && mv /tmp/next /tmp/metrics"
        self._namespace.kubectl("exec", self._pod, "--", "sh", "-c", script)

    def apply_without_replicas(self):
        self._namespace.apply(self._manifests.replace("  replicas: 1\n", ""))

    def wait_for(self, replicas):
        self._namespace.wait_for_replicas(NAME, replicas)
        self._namespace.wait_for_pods(f"app={NAME}", replicas)

    @property
    def generation(self):
        """Returns a number that rises with each change of the count, so that no short dip is missed."""
        return self._namespace.get("Deployment", NAME)["metadata"]["generation"]
