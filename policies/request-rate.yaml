# Sizes a fleet of vLLM servers by its request rate, sleeps it after two quiet minutes, and wakes it on the
# next connection to its Service. It reads only `requests`, so a request log is enough to replay it:
#   rheostat simulate request-rate.yaml --trace log.csv --arrivals
apiVersion: rheostat.dev/v1alpha1
kind: MetricSource
metadata:
  name: coder
spec:
  pods:
    selector:
      matchLabels: {app: coder}
    port: 8000
  preset: vllm
---
apiVersion: rheostat.dev/v1alpha1
kind: ScalingWindow
metadata:
  name: coder
spec:
  target: {name: coder}
  sources: [coder]
  maxReplicas: 12
  rules:
  - name: steady  # A server handles two requests a second on average.
    window: 60s
    replicas: metrics.requests / 2.0
  - name: burst  # A server handles up to four for a short time.
    window: 10s
    replicas: metrics.requests / 4.0
  behavior:
    scaleDown: {stabilizationWindowSeconds: 30}
  # The counter moves when a request ends, so `for` must be longer than the longest request.
  idle: {when: metrics.requests == 0, for: 2m}
  wake: {service: coder}
