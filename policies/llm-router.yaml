# Sends each request to the vLLM server with the most room, and wakes the fleet when a request finds none.
# Apply it together with vllm-fleet.yaml, which has the MetricSource and the ScalingWindow that it names.
# Clients use http://llama-router, and an InferencePool its port 9002.
apiVersion: rheostat.dev/v1alpha1
kind: DispatchPolicy
metadata:
  name: llama-router
spec:
  requests:
    selector:
      matchLabels: {app: llama}
    port: 8000
    affinity: request.headers[?'x-session'].orValue('')
    priority: "request.headers[?'x-tier'].orValue('') == 'batch' ? -1 : 0"
    queue: {timeout: 5m}  # Long enough for a server to load its model.
    wake: llama
  sources: [llama]
  filters:
  # What no pod has room for waits in the router, where the autoscaler sees it and new pods share it.
  # Each router counts for itself, so divide what one server can take by the number of routers.
  - name: has-room
    expression: target.load < 12 && target.metrics.kvCache < 0.95
  - name: has-adapter
    expression: request.model in target.sets.adapters
    soft: true
  score: -(target.metrics.queue + target.load)
