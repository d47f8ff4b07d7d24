# Covers every team's namespace with one policy. It is a dry run, so its Events say where each pod would go.
# It must be in Rheostat's own namespace. batch-a takes twice the backlog of batch-b.
apiVersion: rheostat.dev/v1alpha1
kind: DispatchPolicy
metadata:
  name: teams
  namespace: rheostat-system
spec:
  dryRun: true
  priority: -10
  pods:
    namespaceSelector:
      matchExpressions:
      - {key: team, operator: Exists}
    schedulers:
    - {name: batch-a, labels: {weight: "2"}}
    - {name: batch-b, labels: {weight: "1"}}
  score: -target.load / double(target.labels.weight)
