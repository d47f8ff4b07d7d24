# Runs one worker for every 50 messages in a RabbitMQ queue, and none while it stays empty.
apiVersion: rheostat.dev/v1alpha1
kind: MetricSource
metadata:
  name: orders
spec:
  interval: 5s
  prometheus:
    url: http://prometheus.monitoring:9090
  metrics:
  # This counts unacknowledged messages too, so a worker is not stopped in the middle of the last one.
  - name: backlog
    query: sum(rabbitmq_queue_messages{queue="orders"})
---
apiVersion: rheostat.dev/v1alpha1
kind: ScalingWindow
metadata:
  name: orders-worker
spec:
  target: {name: orders-worker}
  sources: [orders]
  maxReplicas: 30
  rules:
  - name: backlog
    window: 30s
    aggregate: max
    replicas: metrics.backlog / 50.0
  idle:
    when: metrics.backlog == 0
    for: 2m
  behavior:
    scaleDown: {stabilizationWindowSeconds: 60}
  # If Prometheus is down, the backlog is unknown, so keep some workers running.
  fallback: {after: 1m, replicas: 2}
