# Two models share eight GPUs. The chat model goes first, and a scale-down removes the pods with the least work.
# scaleDownCost needs the chart's rbac.annotatePods.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: gpus
spec:
  hard: {requests.nvidia.com/gpu: "8"}
---
apiVersion: rheostat.dev/v1alpha1
kind: MetricSource
metadata:
  name: chat
spec:
  pods: {selector: {matchLabels: {app: chat}}, port: 8000}
  preset: vllm
---
apiVersion: rheostat.dev/v1alpha1
kind: ScalingWindow
metadata:
  name: chat
spec:
  target: {name: chat}
  sources: [chat]
  maxReplicas: 8
  rules:
  - {name: load, replicas: (metrics.queue + metrics.running) / 8.0}
  budget: {quota: gpus, priority: 10}
  scaleDownCost: target.metrics.running
---
apiVersion: rheostat.dev/v1alpha1
kind: MetricSource
metadata:
  name: summarise
spec:
  pods: {selector: {matchLabels: {app: summarise}}, port: 8000}
  preset: vllm
---
apiVersion: rheostat.dev/v1alpha1
kind: ScalingWindow
metadata:
  name: summarise
spec:
  target: {name: summarise}
  sources: [summarise]
  maxReplicas: 8
  rules:
  - {name: load, replicas: (metrics.queue + metrics.running) / 8.0}
  budget: {quota: gpus}
  scaleDownCost: target.metrics.running
