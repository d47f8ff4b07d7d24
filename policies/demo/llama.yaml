# This model server scales with its load, sleeps when it is idle, and wakes on a request.
# The times are short to keep the demo short. In production, start from windows of a minute or more.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: llama
spec:
  selector:
    matchLabels: {app: llama}
  template:
    metadata:
      labels: {app: llama}
      annotations:  # The sandbox's simulated node reads these.
        sandbox.rheostat.dev/slots: "4"
        sandbox.rheostat.dev/start-delay: 2s
        sandbox.rheostat.dev/kv-tokens: "32768"
        sandbox.rheostat.dev/prefill-rate: "8000"
    spec:
      containers:
      - name: server
        image: vllm/vllm-openai
        lifecycle:
          preStop: {sleep: {seconds: 1}}  # This gives every router time to see that the pod is stopping.
        ports:
        - {name: http, containerPort: 8000}
---
apiVersion: rheostat.dev/v1alpha1
kind: MetricSource
metadata:
  name: llama
spec:
  interval: 500ms
  staleAfter: 5s
  pods:
    selector:
      matchLabels: {app: llama}
    port: http
  preset: vllm
  metrics:
  - {name: busy, expression: metrics.queue + metrics.running}
---
apiVersion: rheostat.dev/v1alpha1
kind: MetricSource
metadata:
  name: llama-router
spec:
  interval: 500ms
  staleAfter: 5s
  router: {dispatchPolicy: llama}
---
apiVersion: rheostat.dev/v1alpha1
kind: ScalingWindow
metadata:
  name: llama
spec:
  target: {name: llama}
  sources: [llama, llama-router]
  minReplicas: 0
  maxReplicas: 6
  rules:
  - name: three-requests-each  # The target is three of a pod's four slots.
    window: 4s
    replicas: metrics.busy / 3.0
  - name: backlog
    when: metrics.waiting > 0
    replicas: (metrics.waiting + metrics.inFlight) / 4.0
  behavior:
    scaleDown: {stabilizationWindowSeconds: 3}
  idle:
    when: metrics.requests == 0 && metrics.busy == 0
    for: 4s
---
apiVersion: rheostat.dev/v1alpha1
kind: DispatchPolicy
metadata:
  name: llama
spec:
  requests:
    selector:
      matchLabels: {app: llama}
    port: http
    affinity: request.headers[?'x-session'].orValue('')
    queue: {timeout: 2m}
    wake: llama
  sources: [llama]
  filters:
  - {name: has-slot, expression: target.load < 6}
  - {name: has-room, expression: target.metrics.kvCache < 0.95}
  score: -(6.0 * target.uncachedTokens + target.pendingTokens + 100.0 * (target.metrics.queue + target.load))
