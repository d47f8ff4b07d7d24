# Finds the fewest replicas with which at most 1% of requests wait for more than a second. Clients use
# http://api. To try it on a log of requests, or on a file that counts them:
#   rheostat simulate objective.yaml --load counts.csv --service-time 1s --slots 8 --startup 60s --compare hpa:70%
apiVersion: rheostat.dev/v1alpha1
kind: DispatchPolicy
metadata:
  name: api
spec:
  requests:
    selector:
      matchLabels: {app: api}
    port: 8000
  filters:  # Requests wait in the router, where their wait is measured. Divide 8 by the number of routers.
  - {name: has-slot, expression: target.load < 8}
---
apiVersion: rheostat.dev/v1alpha1
kind: MetricSource
metadata:
  name: api
spec:
  router: {dispatchPolicy: api, lateAfter: 1s}
---
apiVersion: rheostat.dev/v1alpha1
kind: ScalingWindow
metadata:
  name: api
spec:
  target: {name: api}
  sources: [api]
  maxReplicas: 200
  rules:
  - name: latency
    objective:
      demand: metrics.arrivals
      perReplica: 8  # This is a first estimate of the requests a second that one replica serves.
      late: metrics.late
      allowed: 1%
