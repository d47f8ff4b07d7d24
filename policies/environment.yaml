# Puts a whole namespace to sleep outside office hours. A call to any of its Services wakes it, database first.
# If the namespace has CronJobs, set the chart's rbac.suspendCronJobs.
apiVersion: rheostat.dev/v1alpha1
kind: ScalingWindow
metadata:
  name: preview
spec:
  targets:
    selector: {}
    wakeOrder: [{matchLabels: {tier: db}}]
  idle:
    for: 15m
    awake: [{days: [Mon-Fri], from: "08:00", to: "19:00", timeZone: Europe/Berlin}]
  wake: {services: {}}
