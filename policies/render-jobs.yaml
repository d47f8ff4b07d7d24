# Runs one Job for each message in a Redis list, as a KEDA ScaledJob does. Set the chart's rbac.createJobs.
# A Job moves its message to the list `rendering` while it works on it, and removes it from there at the end.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: render
  labels: {rheostat.dev/use: "true"}
spec:
  suspend: true
  schedule: "@yearly"  # A CronJob must have a schedule, which never applies while it is suspended.
  jobTemplate:
    spec:
      backoffLimit: 0
      template:
        spec:
          restartPolicy: Never
          containers:
          - {name: render, image: registry.example/render}
---
apiVersion: rheostat.dev/v1alpha1
kind: MetricSource
metadata:
  name: render
spec:
  redis: {url: "redis://redis.render.svc:6379"}
  interval: 5s
  metrics:
  - {name: waiting, list: render}
  - {name: working, list: rendering}
---
apiVersion: rheostat.dev/v1alpha1
kind: ScalingWindow
metadata:
  name: render
spec:
  target: {apiVersion: batch/v1, kind: CronJob, name: render}
  sources: [render]
  minReplicas: 0
  maxReplicas: 20
  rules:
  - {name: messages, replicas: metrics.waiting + metrics.working}
