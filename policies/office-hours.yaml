# Runs a staging environment on working days only. Its database sleeps and wakes with it.
apiVersion: rheostat.dev/v1alpha1
kind: ScalingWindow
metadata:
  name: staging
spec:
  target: {name: staging}
  minReplicas: 0
  maxReplicas: 3
  rules:
  - name: office-hours
    schedule: {days: [Mon-Fri], from: "08:00", to: "18:00", timeZone: Europe/Berlin}
    replicas: 3
  - name: holidays
    schedule: {cron: "0 0 24 12 *", duration: 72h, timeZone: Europe/Berlin}
    atMost: 1
---
apiVersion: rheostat.dev/v1alpha1
kind: ScalingWindow
metadata:
  name: staging-db
spec:
  target: {kind: StatefulSet, name: staging-db}
  idle: {follows: staging}
