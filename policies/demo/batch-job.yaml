# batch.yaml dispatches this Job's pods, which name no scheduler.
apiVersion: batch/v1
kind: Job
metadata:
  name: embed
spec:
  parallelism: 30
  completions: 30
  template:
    metadata:
      labels: {tier: batch}
      annotations:  # The sandbox's simulated node reads these.
        sandbox.rheostat.dev/run-for: 5s
    spec:
      restartPolicy: Never
      containers:
      - {name: embed, image: busybox}
