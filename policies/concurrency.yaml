# Scales any HTTP service on its concurrent requests, and to zero, as Knative's autoscaler does by default.
# The service needs no metrics of its own, because the routers count the requests. Clients use http://shop-router.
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
  - name: has-slot  # This is Knative's containerConcurrency, but each router counts separately.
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
  - {name: needed, expression: metrics.concurrency / 7.0}  # The target is 70% of a pod's ten slots.
  rules:
  - name: stable
    window: 60s
    replicas: variables.needed
  - name: panic  # When twice the Ready pods are needed, scale up, and do not scale down for a minute.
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
