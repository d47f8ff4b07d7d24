---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: metricsources.rheostat.dev
spec:
  group: rheostat.dev
  scope: Namespaced
  names:
    kind: MetricSource
    listKind: MetricSourceList
    plural: metricsources
    singular: metricsource
    shortNames:
    - msrc
    categories:
    - rheostat
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Targets
      type: integer
      jsonPath: .status.targets.total
    - name: Fresh
      type: integer
      jsonPath: .status.targets.fresh
    - name: Ready
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].status
    - name: Reason
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].reason
    - name: Message
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].message
      priority: 1
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        description: Measures pods, Prometheus, a JSON endpoint, the metrics APIs or the routers, for policies to
          read.
        type: object
        properties:
          apiVersion:
            type: string
            description: The API group and version.
          kind:
            type: string
            description: The kind of resource.
          metadata:
            type: object
          spec:
            type: object
            properties:
              suspend:
                description: Stops the policy until this is unset.
                type: boolean
                default: false
              variables:
                description: Named CEL expressions, evaluated when first read as `variables.<name>`.
                type: array
                items:
                  type: object
                  properties:
                    name:
                      description: The name after `variables.`.
                      type: string
                      maxLength: 63
                      pattern: ^[A-Za-z_][A-Za-z0-9_]*$
                    expression:
                      description: CEL. It may read the variables listed before it.
                      x-kubernetes-int-or-string: true
                  required:
                  - name
                  - expression
                maxItems: 64
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              interval:
                description: How often to measure. By default 1s for router, 2s for pods and http, and 15s for the
                  rest.
                type: string
                maxLength: 32
                pattern: "^(0|(([0-9]+(?:\\.[0-9]*)?|\\.[0-9]+)(ns|us|\xB5s|ms|s|m|h))+)$"
                x-kubernetes-validations:
                - message: must be from 50ms to 24h
                  rule: duration(self) >= duration('50ms') && duration(self) <= duration('24h')
              timeout:
                description: How long to wait for an answer.
                type: string
                maxLength: 32
                pattern: "^(0|(([0-9]+(?:\\.[0-9]*)?|\\.[0-9]+)(ns|us|\xB5s|ms|s|m|h))+)$"
                x-kubernetes-validations:
                - message: must be from 10ms to 5m
                  rule: duration(self) >= duration('10ms') && duration(self) <= duration('5m')
                default: 5s
              staleAfter:
                description: How long after the last good fetch its values become unknown. By default three intervals,
                  and at least 2s.
                type: string
                maxLength: 32
                pattern: "^(0|(([0-9]+(?:\\.[0-9]*)?|\\.[0-9]+)(ns|us|\xB5s|ms|s|m|h))+)$"
                x-kubernetes-validations:
                - message: must be from 50ms to 72h
                  rule: duration(self) >= duration('50ms') && duration(self) <= duration('72h')
              tolerateMissing:
                description: 'How many silent pods do not block a scale-down: a count, or a percentage such as 10%.
                  Each counts as the busiest pod that answers. None are tolerated by default.'
                x-kubernetes-int-or-string: true
              pods:
                description: Scrapes a Prometheus or OpenMetrics page from each pod.
                type: object
                properties:
                  selector:
                    description: The pods to scrape, in this namespace. Each counts from when it is first Ready.
                    type: object
                    properties:
                      matchLabels:
                        description: Labels that must all be present with these values.
                        type: object
                        maxProperties: 64
                        additionalProperties:
                          type: string
                          maxLength: 317
                      matchExpressions:
                        description: Requirements that must all hold.
                        type: array
                        items:
                          type: object
                          properties:
                            key:
                              description: The label's name.
                              type: string
                              maxLength: 317
                            operator:
                              description: How the label relates to `values`.
                              type: string
                              enum:
                              - In
                              - NotIn
                              - Exists
                              - DoesNotExist
                            values:
                              description: The values for In and NotIn.
                              type: array
                              items:
                                type: string
                                maxLength: 317
                              maxItems: 256
                          required:
                          - key
                          - operator
                          x-kubernetes-validations:
                          - fieldPath: .values
                            message: In and NotIn need values; Exists and DoesNotExist take none
                            rule: (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) >
                              0)
                        maxItems: 64
                  port:
                    description: A number, or the name of a container's port.
                    x-kubernetes-int-or-string: true
                  path:
                    description: The page's path, with a query if it needs one.
                    type: string
                    maxLength: 2048
                    pattern: ^/[!-~]*$
                    default: /metrics
                  scheme:
                    description: Whether to use TLS.
                    type: string
                    enum:
                    - http
                    - https
                    default: http
                  auth:
                    description: Credentials and TLS settings.
                    type: object
                    properties:
                      bearerToken:
                        description: 'Holds a token, sent as `Authorization: Bearer`.'
                        type: object
                        properties:
                          name:
                            description: 'A Secret in this namespace that has the label rheostat.dev/use: "true".'
                            type: string
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                          key:
                            description: The key in that Secret.
                            type: string
                            maxLength: 253
                            pattern: ^[-._a-zA-Z0-9]+$
                        required:
                        - name
                        - key
                      basic:
                        description: HTTP basic authentication.
                        type: object
                        properties:
                          username:
                            description: Holds the user's name.
                            type: object
                            properties:
                              name:
                                description: 'A Secret in this namespace that has the label rheostat.dev/use: "true".'
                                type: string
                                maxLength: 253
                                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                              key:
                                description: The key in that Secret.
                                type: string
                                maxLength: 253
                                pattern: ^[-._a-zA-Z0-9]+$
                            required:
                            - name
                            - key
                          password:
                            description: Holds the password.
                            type: object
                            properties:
                              name:
                                description: 'A Secret in this namespace that has the label rheostat.dev/use: "true".'
                                type: string
                                maxLength: 253
                                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                              key:
                                description: The key in that Secret.
                                type: string
                                maxLength: 253
                                pattern: ^[-._a-zA-Z0-9]+$
                            required:
                            - name
                            - key
                        required:
                        - username
                        - password
                      headers:
                        description: More headers to send.
                        type: array
                        items:
                          type: object
                          properties:
                            name:
                              description: The header's name.
                              type: string
                              maxLength: 128
                              pattern: ^[-A-Za-z0-9_]+$
                            value:
                              description: A value that is no secret, such as a tenant's name.
                              type: string
                              maxLength: 1024
                              pattern: ^[ -~]*$
                            valueFrom:
                              description: Holds the value.
                              type: object
                              properties:
                                name:
                                  description: 'A Secret in this namespace that has the label rheostat.dev/use:
                                    "true".'
                                  type: string
                                  maxLength: 253
                                  pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                key:
                                  description: The key in that Secret.
                                  type: string
                                  maxLength: 253
                                  pattern: ^[-._a-zA-Z0-9]+$
                              required:
                              - name
                              - key
                          required:
                          - name
                          x-kubernetes-validations:
                          - message: give exactly one of value, valueFrom
                            rule: '[has(self.value), has(self.valueFrom)].filter(given, given).size() == 1'
                        maxItems: 16
                        x-kubernetes-list-map-keys:
                        - name
                        x-kubernetes-list-type: map
                      ca:
                        description: Holds the PEM certificates to trust, in place of the system's.
                        type: object
                        properties:
                          name:
                            description: 'A Secret in this namespace that has the label rheostat.dev/use: "true".'
                            type: string
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                          key:
                            description: The key in that Secret.
                            type: string
                            maxLength: 253
                            pattern: ^[-._a-zA-Z0-9]+$
                        required:
                        - name
                        - key
                      clientCertificate:
                        description: The certificate to present.
                        type: object
                        properties:
                          name:
                            description: 'A Secret in this namespace with tls.crt and tls.key, and the label rheostat.dev/use:
                              "true".'
                            type: string
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        required:
                        - name
                      serverName:
                        description: The name to expect in the server's certificate. By default, the URL's host
                          or the pod's IP address.
                        type: string
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                    x-kubernetes-validations:
                    - message: give bearerToken or basic, not both
                      rule: '!(has(self.bearerToken) && has(self.basic))'
                required:
                - selector
                - port
              prometheus:
                description: Queries a server that has Prometheus' HTTP API.
                type: object
                properties:
                  url:
                    description: The server's address without /api/v1/query, such as http://prometheus.monitoring:9090.
                    type: string
                    maxLength: 2048
                    pattern: ^https?://
                  auth:
                    description: Credentials and TLS settings.
                    type: object
                    properties:
                      bearerToken:
                        description: 'Holds a token, sent as `Authorization: Bearer`.'
                        type: object
                        properties:
                          name:
                            description: 'A Secret in this namespace that has the label rheostat.dev/use: "true".'
                            type: string
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                          key:
                            description: The key in that Secret.
                            type: string
                            maxLength: 253
                            pattern: ^[-._a-zA-Z0-9]+$
                        required:
                        - name
                        - key
                      basic:
                        description: HTTP basic authentication.
                        type: object
                        properties:
                          username:
                            description: Holds the user's name.
                            type: object
                            properties:
                              name:
                                description: 'A Secret in this namespace that has the label rheostat.dev/use: "true".'
                                type: string
                                maxLength: 253
                                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                              key:
                                description: The key in that Secret.
                                type: string
                                maxLength: 253
                                pattern: ^[-._a-zA-Z0-9]+$
                            required:
                            - name
                            - key
                          password:
                            description: Holds the password.
                            type: object
                            properties:
                              name:
                                description: 'A Secret in this namespace that has the label rheostat.dev/use: "true".'
                                type: string
                                maxLength: 253
                                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                              key:
                                description: The key in that Secret.
                                type: string
                                maxLength: 253
                                pattern: ^[-._a-zA-Z0-9]+$
                            required:
                            - name
                            - key
                        required:
                        - username
                        - password
                      headers:
                        description: More headers to send.
                        type: array
                        items:
                          type: object
                          properties:
                            name:
                              description: The header's name.
                              type: string
                              maxLength: 128
                              pattern: ^[-A-Za-z0-9_]+$
                            value:
                              description: A value that is no secret, such as a tenant's name.
                              type: string
                              maxLength: 1024
                              pattern: ^[ -~]*$
                            valueFrom:
                              description: Holds the value.
                              type: object
                              properties:
                                name:
                                  description: 'A Secret in this namespace that has the label rheostat.dev/use:
                                    "true".'
                                  type: string
                                  maxLength: 253
                                  pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                key:
                                  description: The key in that Secret.
                                  type: string
                                  maxLength: 253
                                  pattern: ^[-._a-zA-Z0-9]+$
                              required:
                              - name
                              - key
                          required:
                          - name
                          x-kubernetes-validations:
                          - message: give exactly one of value, valueFrom
                            rule: '[has(self.value), has(self.valueFrom)].filter(given, given).size() == 1'
                        maxItems: 16
                        x-kubernetes-list-map-keys:
                        - name
                        x-kubernetes-list-type: map
                      ca:
                        description: Holds the PEM certificates to trust, in place of the system's.
                        type: object
                        properties:
                          name:
                            description: 'A Secret in this namespace that has the label rheostat.dev/use: "true".'
                            type: string
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                          key:
                            description: The key in that Secret.
                            type: string
                            maxLength: 253
                            pattern: ^[-._a-zA-Z0-9]+$
                        required:
                        - name
                        - key
                      clientCertificate:
                        description: The certificate to present.
                        type: object
                        properties:
                          name:
                            description: 'A Secret in this namespace with tls.crt and tls.key, and the label rheostat.dev/use:
                              "true".'
                            type: string
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        required:
                        - name
                      serverName:
                        description: The name to expect in the server's certificate. By default, the URL's host
                          or the pod's IP address.
                        type: string
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                    x-kubernetes-validations:
                    - message: give bearerToken or basic, not both
                      rule: '!(has(self.bearerToken) && has(self.basic))'
                required:
                - url
              http:
                description: Reads JSON from a URL.
                type: object
                properties:
                  url:
                    description: An address that answers a GET with JSON.
                    type: string
                    maxLength: 2048
                    pattern: ^https?://
                  auth:
                    description: Credentials and TLS settings.
                    type: object
                    properties:
                      bearerToken:
                        description: 'Holds a token, sent as `Authorization: Bearer`.'
                        type: object
                        properties:
                          name:
                            description: 'A Secret in this namespace that has the label rheostat.dev/use: "true".'
                            type: string
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                          key:
                            description: The key in that Secret.
                            type: string
                            maxLength: 253
                            pattern: ^[-._a-zA-Z0-9]+$
                        required:
                        - name
                        - key
                      basic:
                        description: HTTP basic authentication.
                        type: object
                        properties:
                          username:
                            description: Holds the user's name.
                            type: object
                            properties:
                              name:
                                description: 'A Secret in this namespace that has the label rheostat.dev/use: "true".'
                                type: string
                                maxLength: 253
                                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                              key:
                                description: The key in that Secret.
                                type: string
                                maxLength: 253
                                pattern: ^[-._a-zA-Z0-9]+$
                            required:
                            - name
                            - key
                          password:
                            description: Holds the password.
                            type: object
                            properties:
                              name:
                                description: 'A Secret in this namespace that has the label rheostat.dev/use: "true".'
                                type: string
                                maxLength: 253
                                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                              key:
                                description: The key in that Secret.
                                type: string
                                maxLength: 253
                                pattern: ^[-._a-zA-Z0-9]+$
                            required:
                            - name
                            - key
                        required:
                        - username
                        - password
                      headers:
                        description: More headers to send.
                        type: array
                        items:
                          type: object
                          properties:
                            name:
                              description: The header's name.
                              type: string
                              maxLength: 128
                              pattern: ^[-A-Za-z0-9_]+$
                            value:
                              description: A value that is no secret, such as a tenant's name.
                              type: string
                              maxLength: 1024
                              pattern: ^[ -~]*$
                            valueFrom:
                              description: Holds the value.
                              type: object
                              properties:
                                name:
                                  description: 'A Secret in this namespace that has the label rheostat.dev/use:
                                    "true".'
                                  type: string
                                  maxLength: 253
                                  pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                key:
                                  description: The key in that Secret.
                                  type: string
                                  maxLength: 253
                                  pattern: ^[-._a-zA-Z0-9]+$
                              required:
                              - name
                              - key
                          required:
                          - name
                          x-kubernetes-validations:
                          - message: give exactly one of value, valueFrom
                            rule: '[has(self.value), has(self.valueFrom)].filter(given, given).size() == 1'
                        maxItems: 16
                        x-kubernetes-list-map-keys:
                        - name
                        x-kubernetes-list-type: map
                      ca:
                        description: Holds the PEM certificates to trust, in place of the system's.
                        type: object
                        properties:
                          name:
                            description: 'A Secret in this namespace that has the label rheostat.dev/use: "true".'
                            type: string
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                          key:
                            description: The key in that Secret.
                            type: string
                            maxLength: 253
                            pattern: ^[-._a-zA-Z0-9]+$
                        required:
                        - name
                        - key
                      clientCertificate:
                        description: The certificate to present.
                        type: object
                        properties:
                          name:
                            description: 'A Secret in this namespace with tls.crt and tls.key, and the label rheostat.dev/use:
                              "true".'
                            type: string
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        required:
                        - name
                      serverName:
                        description: The name to expect in the server's certificate. By default, the URL's host
                          or the pod's IP address.
                        type: string
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                    x-kubernetes-validations:
                    - message: give bearerToken or basic, not both
                      rule: '!(has(self.bearerToken) && has(self.basic))'
                required:
                - url
              resources:
                description: Gives cpu and cpuRequest in cores, and memory and memoryRequest in bytes, from metrics.k8s.io.
                type: object
                properties:
                  selector:
                    description: The pods to measure, in this namespace. Each counts from when it is first Ready.
                    type: object
                    properties:
                      matchLabels:
                        description: Labels that must all be present with these values.
                        type: object
                        maxProperties: 64
                        additionalProperties:
                          type: string
                          maxLength: 317
                      matchExpressions:
                        description: Requirements that must all hold.
                        type: array
                        items:
                          type: object
                          properties:
                            key:
                              description: The label's name.
                              type: string
                              maxLength: 317
                            operator:
                              description: How the label relates to `values`.
                              type: string
                              enum:
                              - In
                              - NotIn
                              - Exists
                              - DoesNotExist
                            values:
                              description: The values for In and NotIn.
                              type: array
                              items:
                                type: string
                                maxLength: 317
                              maxItems: 256
                          required:
                          - key
                          - operator
                          x-kubernetes-validations:
                          - fieldPath: .values
                            message: In and NotIn need values; Exists and DoesNotExist take none
                            rule: (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) >
                              0)
                        maxItems: 64
                required:
                - selector
              external:
                description: 'Reads external.metrics.k8s.io. It has no settings: write `external: {}`.'
                type: object
                properties: {}
              router:
                description: Gives waiting, inFlight, arrivals and late from Rheostat's routers, even while there
                  are no pods.
                type: object
                properties:
                  dispatchPolicy:
                    description: A DispatchPolicy for requests, in this namespace, whose requests are measured.
                    type: string
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                  scalingWindow:
                    description: A ScalingWindow with `wake`, in this namespace, whose connections are measured.
                    type: string
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                  lateAfter:
                    description: A request that waits for longer than this counts as late.
                    type: string
                    maxLength: 32
                    pattern: "^(0|(([0-9]+(?:\\.[0-9]*)?|\\.[0-9]+)(ns|us|\xB5s|ms|s|m|h))+)$"
                    x-kubernetes-validations:
                    - message: must be from 1ms to 1h
                      rule: duration(self) >= duration('1ms') && duration(self) <= duration('1h')
                    default: 1s
                x-kubernetes-validations:
                - message: give exactly one of dispatchPolicy, scalingWindow
                  rule: '[has(self.dispatchPolicy), has(self.scalingWindow)].filter(given, given).size() == 1'
              preset:
                description: Defines the metrics queue, running, kvCache and requests for a model server, and for
                  vllm the set adapters.
                type: string
                enum:
                - vllm
                - sglang
                - triton
              metrics:
                description: The numbers that policies read as `metrics.<name>`.
                type: array
                items:
                  type: object
                  properties:
                    name:
                      description: The name after `metrics.`. It replaces a preset's metric of that name.
                      type: string
                      maxLength: 63
                      pattern: ^[A-Za-z_][A-Za-z0-9_]*$
                    series:
                      description: 'For `pods`: a series selector, such as http_requests_total{status=~"5.."}, or
                        a list of them, of which the first that is present is read.'
                      x-kubernetes-preserve-unknown-fields: true
                    query:
                      description: 'For `prometheus`: an instant query in PromQL.'
                      type: string
                      maxLength: 4096
                      minLength: 1
                    value:
                      description: 'For `http`: CEL that gives a number from the JSON `body`.'
                      x-kubernetes-int-or-string: true
                    metric:
                      description: 'For `external`: the metric''s name in external.metrics.k8s.io.'
                      type: string
                      maxLength: 253
                      pattern: ^\.*[^./%][^/%]*$
                    selector:
                      description: 'For `external`: the labels of the series to read.'
                      type: object
                      properties:
                        matchLabels:
                          description: Labels that must all be present with these values.
                          type: object
                          maxProperties: 64
                          additionalProperties:
                            type: string
                            maxLength: 317
                        matchExpressions:
                          description: Requirements that must all hold.
                          type: array
                          items:
                            type: object
                            properties:
                              key:
                                description: The label's name.
                                type: string
                                maxLength: 317
                              operator:
                                description: How the label relates to `values`.
                                type: string
                                enum:
                                - In
                                - NotIn
                                - Exists
                                - DoesNotExist
                              values:
                                description: The values for In and NotIn.
                                type: array
                                items:
                                  type: string
                                  maxLength: 317
                                maxItems: 256
                            required:
                            - key
                            - operator
                            x-kubernetes-validations:
                            - fieldPath: .values
                              message: In and NotIn need values; Exists and DoesNotExist take none
                              rule: (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values)
                                > 0)
                          maxItems: 64
                    expression:
                      description: 'For any provider: CEL over this source''s other `metrics` and its `sets`, evaluated
                        for each pod before acrossPods. Of the other expressions, it may read those listed before
                        it.'
                      x-kubernetes-int-or-string: true
                    counter:
                      description: Gives a counter's rate per second, through resets.
                      type: boolean
                      default: false
                    ifAbsent:
                      description: The value when the answer lacks this series or is empty. By default the metric
                        is then unknown.
                      type: number
                    reduce:
                      description: How the matching series of one answer combine.
                      type: string
                      enum:
                      - sum
                      - avg
                      - min
                      - max
                      default: sum
                    acrossPods:
                      description: How the pods' values combine.
                      type: string
                      enum:
                      - sum
                      - avg
                      - min
                      - max
                      default: sum
                  required:
                  - name
                maxItems: 64
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              sets:
                description: 'For `pods`: lists of names that a DispatchPolicy reads as `target.sets.<name>`.'
                type: array
                items:
                  type: object
                  properties:
                    name:
                      description: The name after `sets.`. It replaces a preset's set of that name.
                      type: string
                      maxLength: 63
                      pattern: ^[A-Za-z_][A-Za-z0-9_]*$
                    series:
                      description: A series selector, or a list of them. The matching series with the greatest value
                        is read.
                      x-kubernetes-preserve-unknown-fields: true
                    label:
                      description: The label whose comma-separated value is the set.
                      type: string
                      maxLength: 253
                      minLength: 1
                  required:
                  - name
                  - series
                  - label
                maxItems: 16
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
            x-kubernetes-validations:
            - message: give exactly one of pods, prometheus, http, resources, external, router
              rule: '[has(self.pods), has(self.prometheus), has(self.http), has(self.resources), has(self.external),
                has(self.router)].filter(given, given).size() == 1'
            - fieldPath: .preset
              message: a preset needs the pods provider
              rule: '!has(self.preset) || has(self.pods)'
            description: What the policy is to do.
          status:
            type: object
            properties:
              observedGeneration:
                description: The generation of the spec that this status is about, or -1 until the operator has
                  seen one.
                type: integer
              conditions:
                description: The policy's health, by the kstatus conventions.
                type: array
                items:
                  type: object
                  properties:
                    type:
                      description: Ready is always present. Reconciling and Stalled are present only while true.
                      type: string
                    status:
                      description: Whether the condition holds.
                      type: string
                      enum:
                      - 'True'
                      - 'False'
                      - Unknown
                    reason:
                      description: The cause, as one word for programs.
                      type: string
                    message:
                      description: The cause, for people.
                      type: string
                    lastTransitionTime:
                      description: When `status` last changed.
                      type: string
                      format: date-time
                    observedGeneration:
                      description: The generation of the spec that this condition is about.
                      type: integer
                  required:
                  - type
                  - status
                  - reason
                  - lastTransitionTime
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              targets:
                description: How many targets are being measured.
                type: object
                properties:
                  total:
                    description: The selected pods that have been Ready, the live routers, or 1 for any other provider.
                    type: integer
                  fresh:
                    description: Those whose last good answer is not stale.
                    type: integer
                required:
                - total
                - fresh
            description: What the operator last saw.
            default:
              observedGeneration: -1
        required:
        - spec
