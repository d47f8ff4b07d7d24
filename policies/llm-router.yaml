# Sends each request to the vLLM server that can begin its answer first, and wakes the fleet when it finds none.
# Apply it together with vllm-fleet.yaml, which has the MetricSource and the ScalingWindow that it names.
# Clients use http://llama-router, and an InferencePool uses port 9002 of that Service.
apiVersion: rheostat.dev/v1alpha1
kind: DispatchPolicy
metadata:
  name: llama-router
spec:
  requests:
    selector:
      matchLabels: {app: llama}
    port: 8000
    # A session overrides the score. Callers need one only for state that a pod keeps, such as a stored response.
    affinity: request.headers[?'x-session'].orValue('')
    priority: "request.headers[?'x-tier'].orValue('') == 'batch' ? -1 : 0"
    fairness: request.headers[?'x-tenant'].orValue('')
    queue: {timeout: 5m}  # This is long enough for a server to load its model.
    wake: llama
    respond:  # A load balancer's health check must not wake the fleet.
    - {when: "request.path == '/health'", status: 200, body: "'ok'"}
  sources: [llama]
  filters:
  # If no pod has room, a request waits in the router. The autoscaler sees it there, and a new pod can take it.
  # Each router counts only its own requests, so divide what one server can take by the number of routers.
  - name: has-room
    expression: target.load < 12 && target.metrics.kvCache < 0.95
  # A pod that has the LoRA adapter is preferred until it is busy. Other pods then load the adapter too.
  - name: has-adapter
    expression: request.model in target.sets.adapters && target.load < 6
    soft: true
  # An uncached token weighs more than one that is ahead in the line, because it also evicts another prompt.
  # The last term spreads requests whose prompts are cached everywhere, and brings new pods into use.
  score: >-
    -(6.0 * target.uncachedTokens + target.pendingTokens + 100.0 * target.load * target.load)
