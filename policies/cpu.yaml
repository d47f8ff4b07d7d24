# Scales as an HPA with a CPU target of 60% does, with the HPA's default tolerance and rate limits.
apiVersion: rheostat.dev/v1alpha1
kind: MetricSource
metadata:
  name: web
spec:
  resources:
    selector:
      matchLabels: {app: web}
  metrics:
  # Each pod's CPU usage is divided by its request, and the results are summed over the pods.
  # Pods that are still starting add nothing, so they never raise the count a second time.
  - {name: utilization, expression: metrics.cpu / metrics.cpuRequest}
---
apiVersion: rheostat.dev/v1alpha1
kind: ScalingWindow
metadata:
  name: web
spec:
  target: {name: web}
  sources: [web]
  minReplicas: 2
  maxReplicas: 20
  rules:
  - name: cpu
    replicas: metrics.utilization / 0.6
  behavior:
    scaleUp:
      tolerance: 100m
      policies:
      - {type: Percent, value: 100, periodSeconds: 15}
      - {type: Pods, value: 4, periodSeconds: 15}
    scaleDown:
      tolerance: 100m
