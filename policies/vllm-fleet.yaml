# Scales a Deployment of vLLM servers by the requests at its pods and in its routers, with no Prometheus, and to
# zero when it is idle. Apply it together with llm-router.yaml, which has the DispatchPolicy that it measures.
apiVersion: rheostat.dev/v1alpha1
kind: MetricSource
metadata:
  name: llama
spec:
  pods:
    selector:
      matchLabels: {app: llama}
    port: 8000
  preset: vllm
  metrics:
  - {name: busy, expression: metrics.queue + metrics.running}
---
apiVersion: rheostat.dev/v1alpha1
kind: MetricSource
metadata:
  name: llama-router
spec:
  router: {dispatchPolicy: llama-router}
---
apiVersion: rheostat.dev/v1alpha1
kind: ScalingWindow
metadata:
  name: llama
spec:
  target: {name: llama}
  sources: [llama, llama-router]
  maxReplicas: 20
  variables:
  - {name: perReplica, expression: "8.0"}  # One server handles this many requests well at once.
  rules:
  - name: steady
    window: 60s
    replicas: metrics.busy / variables.perReplica
  - name: backlog  # The routers' counts are known at zero replicas too, so a cold start gets all its pods at once.
    when: metrics.waiting > 0
    replicas: (metrics.waiting + metrics.inFlight) / variables.perReplica
  - name: burst  # This reacts quickly when callers bypass the routers and fill the pods' own queues.
    window: 6s
    when: metrics.queue > 2.0 * variables.perReplica * replicas
    replicas: metrics.busy / variables.perReplica
  idle:
    when: metrics.requests == 0 && metrics.busy == 0
    for: 5m
  fallback: {after: 1m, replicas: 4}
