# Serves two models at http://models. Each scales and sleeps by itself, and a canary takes a tenth of one.
# It expects three Deployments of vLLM servers, whose pods all have the label `serving: models`:
#   chat-stable  model: chat, track: stable
#   chat-canary  model: chat, track: canary
#   code         model: code
apiVersion: rheostat.dev/v1alpha1
kind: DispatchPolicy
metadata:
  name: models
spec:
  requests:
    selector:
      matchLabels: {serving: models}
    port: 8000
    queue: {timeout: 5m}
    fairness: request.headers[?'x-tenant'].orValue('')
    routes:  # A request for any other model gets 404.
    - name: chat-stable
      when: request.model == 'chat'
      selector: {matchLabels: {model: chat, track: stable}}
      weight: 90
      wake: chat-stable
    - name: chat-canary  # To roll back, set the weight to 0. Its waiting requests then move.
      when: request.model == 'chat'
      selector: {matchLabels: {model: chat, track: canary}}
      weight: 10
      wake: chat-canary
    - name: code
      when: request.model == 'code'
      selector: {matchLabels: {model: code}}
      wake: code
    respond:  # These answers wake nothing.
    - {when: "request.path == '/health'", body: "'ok'"}
    - when: request.path == '/v1/models'
      contentType: application/json
      body: >-
        '{"object": "list", "data": ['
        + '{"id": "chat", "object": "model", "created": 0, "owned_by": "us"}, '
        + '{"id": "code", "object": "model", "created": 0, "owned_by": "us"}]}'
  filters:
  - {name: has-room, expression: target.load < 12}
  score: >-
    -(6.0 * target.uncachedTokens + target.pendingTokens + 100.0 * target.load * target.load)
---
apiVersion: rheostat.dev/v1alpha1
kind: MetricSource
metadata:
  name: chat-stable
spec:
  router: {dispatchPolicy: models, route: chat-stable}
---
apiVersion: rheostat.dev/v1alpha1
kind: ScalingWindow
metadata:
  name: chat-stable
spec:
  target: {name: chat-stable}
  sources: [chat-stable]
  maxReplicas: 8
  rules:
  - {name: steady, window: 60s, replicas: metrics.inFlight / 8.0}
  - {name: backlog, when: metrics.waiting > 0, replicas: (metrics.waiting + metrics.inFlight) / 8.0}
  idle: {when: metrics.arrivals == 0 && metrics.inFlight == 0, for: 5m}
---
apiVersion: rheostat.dev/v1alpha1
kind: MetricSource
metadata:
  name: chat-canary
spec:
  router: {dispatchPolicy: models, route: chat-canary}
---
apiVersion: rheostat.dev/v1alpha1
kind: ScalingWindow
metadata:
  name: chat-canary
spec:
  target: {name: chat-canary}
  sources: [chat-canary]
  maxReplicas: 2
  rules:
  - {name: steady, window: 60s, replicas: metrics.inFlight / 8.0}
  - {name: backlog, when: metrics.waiting > 0, replicas: (metrics.waiting + metrics.inFlight) / 8.0}
  idle: {when: metrics.arrivals == 0 && metrics.inFlight == 0, for: 5m}
---
apiVersion: rheostat.dev/v1alpha1
kind: MetricSource
metadata:
  name: code
spec:
  router: {dispatchPolicy: models, route: code}
---
apiVersion: rheostat.dev/v1alpha1
kind: ScalingWindow
metadata:
  name: code
spec:
  target: {name: code}
  sources: [code]
  maxReplicas: 4
  rules:
  - {name: steady, window: 60s, replicas: metrics.inFlight / 8.0}
  - {name: backlog, when: metrics.waiting > 0, replicas: (metrics.waiting + metrics.inFlight) / 8.0}
  idle: {when: metrics.arrivals == 0 && metrics.inFlight == 0, for: 5m}
