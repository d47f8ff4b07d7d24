# Sleeps a workload that has no metrics, such as a preview environment's database, after 15 minutes without
# a connection. Clients use the Service postgres-front, which Rheostat creates.
apiVersion: rheostat.dev/v1alpha1
kind: ScalingWindow
metadata:
  name: postgres
spec:
  target: {kind: StatefulSet, name: postgres}
  idle: {for: 15m}
  wake:
    service: postgres
    front: postgres-front
    ignorePaths: []  # The protocol is not HTTP, so there are no scrapes to ignore.
