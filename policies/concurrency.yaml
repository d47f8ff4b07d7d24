# Scales any HTTP service on its concurrent requests, and to zero, as Knative's autoscaler does by default.
# The service needs no metrics of its own, since the routers count. Clients use http://shop-router.
apiVersion: rheostat.dev/v1alpha1
kind: DispatchPolicy
metadata:
  name: shop-router
spec:
  requests:
    selector:
      matchLabels: {app: shop}
    port: 8000
    wake: shop
  filters:
  - name: has-slot  # Knative's containerConcurrency, but for each router.
    expression: target.load < 10
---
apiVersion: rheostat.dev/v1alpha1
kind: MetricSource
metadata:
  name: shop
spec:
  router: {dispatchPolicy: shop-router}
  metrics:
  - {name: concurrency, expression: metrics.waiting + metrics.inFlight}
---
apiVersion: rheostat.dev/v1alpha1
kind: ScalingWindow
metadata:
  name: shop
spec:
  target: {name: shop}
  sources: [shop]
  maxReplicas: 50
  variables:
  - {name: needed, expression: metrics.concurrency / 7.0}  # 70% of a pod's ten slots.
  rules:
  - name: stable
    window: 60s
    replicas: variables.needed
  - name: panic  # Twice the Ready pods are needed. The count then cannot fall until a minute has been calm.
    window: 6s
    when: math.ceil(variables.needed) >= 2.0 * math.greatest(readyReplicas, 1.0)
    keepFor: 60s
    replicas: variables.needed
  behavior:
    scaleDown:
      stabilizationWindowSeconds: 0
      policies:
      - {type: Percent, value: 50, periodSeconds: 2}
  idle: {when: metrics.arrivals == 0 && metrics.concurrency == 0, for: 90s}
