# Routes to llama.cpp servers by their caches, scales them on their own metrics, and sleeps them when idle.
# It expects a Deployment `smol` that runs `llama-server --metrics --parallel 4`, with a port named http.
apiVersion: rheostat.dev/v1alpha1
kind: MetricSource
metadata:
  name: smol
spec:
  pods:
    selector:
      matchLabels: {app: smol}
    port: http
  preset: llamacpp
  # The server answers a scrape only between two batches, and a batch on a CPU can take many seconds.
  timeout: 30s
  staleAfter: 1m
---
apiVersion: rheostat.dev/v1alpha1
kind: MetricSource
metadata:
  name: smol-router
spec:
  router: {dispatchPolicy: smol}
---
apiVersion: rheostat.dev/v1alpha1
kind: ScalingWindow
metadata:
  name: smol
spec:
  target: {name: smol}
  sources: [smol, smol-router]
  maxReplicas: 8
  rules:
  - {name: steady, window: 60s, replicas: (metrics.queue + metrics.running) / 4.0}
  - {name: backlog, when: metrics.waiting > 0, replicas: (metrics.waiting + metrics.inFlight) / 4.0}
  idle: {when: metrics.arrivals == 0 && metrics.queue + metrics.running == 0, for: 5m}
---
apiVersion: rheostat.dev/v1alpha1
kind: DispatchPolicy
metadata:
  name: smol
spec:
  requests:
    selector:
      matchLabels: {app: smol}
    port: http
    queue: {timeout: 5m}
    wake: smol
  filters:
  - {name: has-room, expression: target.load < 8}
  # Prompts are short on a CPU, so a request that is already there weighs less than in llm-router.yaml.
  score: -(6.0 * target.uncachedTokens + target.pendingTokens + 10.0 * target.load * target.load)
