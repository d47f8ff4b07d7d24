---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: dispatchpolicies.rheostat.dev
spec:
  group: rheostat.dev
  scope: Namespaced
  names:
    kind: DispatchPolicy
    listKind: DispatchPolicyList
    plural: dispatchpolicies
    singular: dispatchpolicy
    shortNames:
    - dpol
    categories:
    - rheostat
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Live
      type: integer
      jsonPath: .status.liveTargets
    - name: Stranded
      type: integer
      jsonPath: .status.strandedPods
    - name: Proxy
      type: string
      jsonPath: .status.addresses.proxy
    - name: Priority
      type: integer
      jsonPath: .spec.priority
      priority: 1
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
        description: 'Chooses a target for each piece of work: a scheduler for each new pod, or a pod for each request.'
        type: object
        properties:
          apiVersion:
            type: string
            description: This is the API group and version.
          kind:
            type: string
            description: This is the kind of the resource.
          metadata:
            type: object
          spec:
            type: object
            properties:
              suspend:
                description: The policy does nothing while this is true.
                type: boolean
                default: false
              variables:
                description: These are named CEL expressions. Each is evaluated when it is first read as `variables.<name>`.
                type: array
                items:
                  type: object
                  properties:
                    name:
                      description: Other expressions read the variable as `variables.<name>`.
                      type: string
                      maxLength: 63
                      pattern: ^[A-Za-z_][A-Za-z0-9_]*$
                    expression:
                      description: This CEL expression gives the value. It may read the variables that are listed
                        before it.
                      x-kubernetes-int-or-string: true
                  required:
                  - name
                  - expression
                maxItems: 64
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              dryRun:
                description: If true, the policy decides and reports, but it changes nothing, owns nothing and conflicts
                  with nothing.
                type: boolean
                default: false
              pods:
                description: Gives each new pod a scheduler, in namespaces labelled rheostat.dev/dispatch=enabled.
                type: object
                properties:
                  selector:
                    description: Selects the pods to dispatch by label. By default, all pods are selected.
                    type: object
                    properties:
                      matchLabels:
                        description: All of these labels must be present with these values.
                        type: object
                        maxProperties: 64
                        additionalProperties:
                          type: string
                          maxLength: 317
                      matchExpressions:
                        description: All of these requirements must hold.
                        type: array
                        items:
                          type: object
                          properties:
                            key:
                              description: This is the name of the label.
                              type: string
                              maxLength: 317
                            operator:
                              description: Says how the label relates to `values`.
                              type: string
                              enum:
                              - In
                              - NotIn
                              - Exists
                              - DoesNotExist
                            values:
                              description: The operators In and NotIn compare the label with these values.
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
                    default: {}
                  namespaceSelector:
                    description: Selects the namespaces to serve instead of the policy's own. Only a policy in Rheostat's
                      namespace may set it.
                    type: object
                    properties:
                      matchLabels:
                        description: All of these labels must be present with these values.
                        type: object
                        maxProperties: 64
                        additionalProperties:
                          type: string
                          maxLength: 317
                      matchExpressions:
                        description: All of these requirements must hold.
                        type: array
                        items:
                          type: object
                          properties:
                            key:
                              description: This is the name of the label.
                              type: string
                              maxLength: 317
                            operator:
                              description: Says how the label relates to `values`.
                              type: string
                              enum:
                              - In
                              - NotIn
                              - Exists
                              - DoesNotExist
                            values:
                              description: The operators In and NotIn compare the label with these values.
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
                  match:
                    description: This CEL expression over `pod` narrows the selector.
                    x-kubernetes-int-or-string: true
                  group:
                    description: "This CEL expression over `pod` gives a string. Pods of one namespace with the\
                      \ same non-empty string get the same scheduler. Defaults to the pod group of scheduler-plugins,\
                      \ Volcano, Kueue or G\xF6del."
                    x-kubernetes-int-or-string: true
                  schedulers:
                    description: These schedulers are the policy's targets.
                    type: array
                    items:
                      type: object
                      properties:
                        name:
                          description: This is the `schedulerName` that the scheduler serves.
                          type: string
                          maxLength: 253
                          pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        labels:
                          description: Rules read these labels as `target.labels`.
                          type: object
                          maxProperties: 64
                          additionalProperties:
                            type: string
                            maxLength: 253
                        lease:
                          description: Names the scheduler's leader election Lease. The scheduler is live while
                            it renews that Lease.
                          type: object
                          properties:
                            namespace:
                              description: This must be kube-system, Rheostat's namespace or the policy's own. A
                                policy in Rheostat's namespace may name any namespace.
                              type: string
                              maxLength: 253
                              pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                              default: kube-system
                            name:
                              description: Defaults to the scheduler's name. On most clusters, default-scheduler's
                                Lease is kube-scheduler.
                              type: string
                              maxLength: 253
                              pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                          default: {}
                      required:
                      - name
                    maxItems: 64
                    minItems: 1
                    x-kubernetes-list-map-keys:
                    - name
                    x-kubernetes-list-type: map
                  rescue:
                    description: Deletes a dead scheduler's unbound ReplicaSet and StatefulSet pods, so that they
                      are recreated.
                    type: object
                    properties:
                      after:
                        description: A scheduler must have been dead for this long, while another one was live.
                        type: string
                        maxLength: 32
                        pattern: "^(0|(([0-9]+(?:\\.[0-9]*)?|\\.[0-9]+)(ns|us|\xB5s|ms|s|m|h))+)$"
                        x-kubernetes-validations:
                        - message: must be from 0s to 24h
                          rule: duration(self) >= duration('0s') && duration(self) <= duration('24h')
                        default: 30s
                required:
                - schedulers
              requests:
                description: Gives each HTTP request a pod, through a Service of the policy's name that leads to
                  the routers.
                type: object
                properties:
                  selector:
                    description: Selects the pods that requests go to, in the policy's namespace.
                    type: object
                    properties:
                      matchLabels:
                        description: All of these labels must be present with these values.
                        type: object
                        maxProperties: 64
                        additionalProperties:
                          type: string
                          maxLength: 317
                      matchExpressions:
                        description: All of these requirements must hold.
                        type: array
                        items:
                          type: object
                          properties:
                            key:
                              description: This is the name of the label.
                              type: string
                              maxLength: 317
                            operator:
                              description: Says how the label relates to `values`.
                              type: string
                              enum:
                              - In
                              - NotIn
                              - Exists
                              - DoesNotExist
                            values:
                              description: The operators In and NotIn compare the label with these values.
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
                    description: This is the pods' HTTP port, by number or by name.
                    x-kubernetes-int-or-string: true
                  affinity:
                    description: This CEL expression over `request` gives a string. Requests with the same non-empty
                      string go to the same pod.
                    x-kubernetes-int-or-string: true
                  priority:
                    description: This CEL expression over `request` gives a number, which defaults to 0. The highest
                      priority leaves the queue first, and a request with a negative one gets 429 instead of waiting.
                    x-kubernetes-int-or-string: true
                  queue:
                    description: Requests wait in this queue while no pod passes the filters.
                    type: object
                    properties:
                      limit:
                        description: This many requests may wait in each router, for each route. Any further request
                          gets 429.
                        type: integer
                        maximum: 100000
                        minimum: 0
                        default: 1000
                      timeout:
                        description: A request that has waited for this long gets 503.
                        type: string
                        maxLength: 32
                        pattern: "^(0|(([0-9]+(?:\\.[0-9]*)?|\\.[0-9]+)(ns|us|\xB5s|ms|s|m|h))+)$"
                        x-kubernetes-validations:
                        - message: must be from 10ms to 1h
                          rule: duration(self) >= duration('10ms') && duration(self) <= duration('1h')
                        default: 30s
                    default: {}
                  wake:
                    description: Names a ScalingWindow. A waiting request wakes its target, and requests in flight
                      keep it awake.
                    type: string
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                  picker:
                    description: Configures the endpoint picker, which an InferencePool uses.
                    type: object
                    properties:
                      tls:
                        description: If true, the picker serves a self-signed certificate, as gateways expect. If
                          false, it serves plain HTTP/2.
                        type: boolean
                        default: true
                      endpointDelay:
                        description: The picker names a pod only once it has been Ready for this long, so that the
                          gateway knows it too. Defaults to 2s.
                        type: string
                        maxLength: 32
                        pattern: "^(0|(([0-9]+(?:\\.[0-9]*)?|\\.[0-9]+)(ns|us|\xB5s|ms|s|m|h))+)$"
                        x-kubernetes-validations:
                        - message: must be from 0s to 1h
                          rule: duration(self) >= duration('0s') && duration(self) <= duration('1h')
                    default: {}
                  ejection:
                    description: Leaves out a pod that keeps failing. It is on by default, after 5 failures in a
                      row and for 10s.
                    type: object
                    properties:
                      after:
                        description: 'A pod is ejected after this many failures in a row: 5xx answers, broken answers
                          or refused connections. 0 turns ejection off.'
                        type: integer
                        maximum: 1000
                        minimum: 0
                        default: 5
                      for:
                        description: One request tests an ejected pod after this long. The time doubles while the
                          pod keeps failing.
                        type: string
                        maxLength: 32
                        pattern: "^(0|(([0-9]+(?:\\.[0-9]*)?|\\.[0-9]+)(ns|us|\xB5s|ms|s|m|h))+)$"
                        x-kubernetes-validations:
                        - message: must be from 100ms to 1h
                          rule: duration(self) >= duration('100ms') && duration(self) <= duration('1h')
                        default: 10s
                  retry:
                    description: Sends a request that has failed to another pod. By default, no request is sent
                      twice.
                    type: object
                    properties:
                      statuses:
                        description: An answer with one of these statuses is retried. 502 also covers a pod that
                          gives no valid answer.
                        type: array
                        items:
                          type: integer
                          maximum: 599
                          minimum: 400
                        maxItems: 32
                        minItems: 1
                        x-kubernetes-list-type: set
                        default:
                        - 503
                      attempts:
                        description: A request is sent again at most this many times, as in the Gateway API's `retry.attempts`.
                        type: integer
                        maximum: 10
                        minimum: 1
                        default: 1
                  stallTimeout:
                    description: A request ends if its caller neither sends nor reads for this long, although it
                      could. Defaults to 60s.
                    type: string
                    maxLength: 32
                    pattern: "^(0|(([0-9]+(?:\\.[0-9]*)?|\\.[0-9]+)(ns|us|\xB5s|ms|s|m|h))+)$"
                    x-kubernetes-validations:
                    - message: must be from 100ms to 24h
                      rule: duration(self) >= duration('100ms') && duration(self) <= duration('24h')
                  respond:
                    description: The first entry that matches a request answers it. Such a request reaches no pod
                      and wakes nothing.
                    type: array
                    items:
                      type: object
                      properties:
                        when:
                          description: This CEL expression over `request` is true for the requests to answer.
                          x-kubernetes-int-or-string: true
                        status:
                          description: This is the answer's HTTP status.
                          type: integer
                          maximum: 599
                          minimum: 200
                          default: 200
                        body:
                          description: This CEL expression over `request` gives the answer's body as a string. Defaults
                            to no body.
                          x-kubernetes-int-or-string: true
                        contentType:
                          description: This is the answer's `Content-Type`.
                          type: string
                          maxLength: 256
                          pattern: ^[!-~]([ -~]*[!-~])?$
                          default: text/plain; charset=utf-8
                      required:
                      - when
                    maxItems: 32
                  routes:
                    description: Each route has its own pods, queue and wake. If there are routes, a request that
                      none matches gets 404.
                    type: array
                    items:
                      type: object
                      properties:
                        name:
                          description: Names the route in explanations, metrics and `router` sources.
                          type: string
                          maxLength: 63
                          pattern: ^[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$
                        when:
                          description: This CEL expression over `request` is true for the route's requests. Defaults
                            to all requests.
                          x-kubernetes-int-or-string: true
                        selector:
                          description: Narrows the pods that `requests.selector` selects.
                          type: object
                          properties:
                            matchLabels:
                              description: All of these labels must be present with these values.
                              type: object
                              maxProperties: 64
                              additionalProperties:
                                type: string
                                maxLength: 317
                            matchExpressions:
                              description: All of these requirements must hold.
                              type: array
                              items:
                                type: object
                                properties:
                                  key:
                                    description: This is the name of the label.
                                    type: string
                                    maxLength: 317
                                  operator:
                                    description: Says how the label relates to `values`.
                                    type: string
                                    enum:
                                    - In
                                    - NotIn
                                    - Exists
                                    - DoesNotExist
                                  values:
                                    description: The operators In and NotIn compare the label with these values.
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
                          default: {}
                        weight:
                          description: The routes that match a request share it in proportion to their weights.
                            0 turns the route off.
                          type: integer
                          maximum: 1000000
                          minimum: 0
                          default: 100
                        wake:
                          description: Names the ScalingWindow that this route's requests wake and keep awake. Defaults
                            to `requests.wake`.
                          type: string
                          maxLength: 253
                          pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                      required:
                      - name
                    maxItems: 64
                    x-kubernetes-list-map-keys:
                    - name
                    x-kubernetes-list-type: map
                  fairness:
                    description: This CEL expression over `request` gives a string, such as a tenant. Within one
                      priority, the queue serves these keys in turn, weighted by `request.tokens`.
                    x-kubernetes-int-or-string: true
                  prefixCache:
                    description: Says how much `target.uncachedTokens` remembers for each pod. Defaults to the size
                      in the pod's own metrics, or else to 4 million tokens.
                    type: object
                    properties:
                      tokens:
                        description: One pod's cache holds this many tokens.
                        type: integer
                        maximum: 1000000000000
                        minimum: 1
                    required:
                    - tokens
                required:
                - selector
                - port
              priority:
                description: If several policies match a pod, the highest priority wins. A tie goes to the first
                  name.
                type: integer
                maximum: 2147483647
                minimum: -2147483648
                default: 0
              sources:
                description: These MetricSources, in the same namespace, fill `target.metrics` and `target.sets`.
                type: array
                items:
                  type: string
                  maxLength: 253
                  pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                maxItems: 16
                x-kubernetes-list-type: set
              filters:
                description: These filters are applied to the live targets, in order.
                type: array
                items:
                  type: object
                  properties:
                    name:
                      description: Names the filter in explanations and errors.
                      type: string
                      maxLength: 63
                      pattern: ^[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$
                    expression:
                      description: This CEL expression is true for the targets to keep.
                      x-kubernetes-int-or-string: true
                    soft:
                      description: If true, the filter is skipped when it would leave no target.
                      type: boolean
                      default: false
                    required:
                      description: If true, a target for which the expression is unknown or fails is dropped. By
                        default, such a target is only chosen last.
                      type: boolean
                  required:
                  - name
                  - expression
                  x-kubernetes-validations:
                  - fieldPath: .required
                    message: a soft filter may be skipped and a required one may not; set only one of them
                    rule: '!(self.soft && has(self.required) && self.required)'
                maxItems: 32
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              score:
                description: This CEL expression scores each target. The highest score wins, and ties are broken
                  at random. Defaults to `-target.load`.
                x-kubernetes-int-or-string: true
            x-kubernetes-validations:
            - message: give exactly one of pods, requests
              rule: '[has(self.pods), has(self.requests)].filter(given, given).size() == 1'
            description: Describes what the policy should do.
          status:
            type: object
            properties:
              observedGeneration:
                description: This is the generation of the spec that the status describes, or -1 until the operator
                  has seen one.
                type: integer
              conditions:
                description: These report the policy's health, following the kstatus conventions.
                type: array
                items:
                  type: object
                  properties:
                    type:
                      description: Ready is always present. Reconciling and Stalled are present only while they
                        are true.
                      type: string
                    status:
                      description: Says whether the condition holds.
                      type: string
                      enum:
                      - 'True'
                      - 'False'
                      - Unknown
                    reason:
                      description: Gives the cause as one word, for programs to read.
                      type: string
                    message:
                      description: Describes the cause for people.
                      type: string
                    lastTransitionTime:
                      description: This is the time at which `status` last changed.
                      type: string
                      format: date-time
                    observedGeneration:
                      description: This is the generation of the spec that the condition describes.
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
                description: Lists the schedulers. The list is refreshed at most every 5 seconds.
                type: array
                items:
                  type: object
                  properties:
                    name:
                      description: This is the scheduler's name.
                      type: string
                    live:
                      description: Says whether the scheduler's Lease is being renewed.
                      type: boolean
                    load:
                      description: Counts the pods that the scheduler has not tried yet, over all policies.
                      type: integer
                  required:
                  - name
                  - live
                  - load
              liveTargets:
                description: Counts the targets that are live.
                type: integer
              strandedPods:
                description: Counts this policy's pods that wait for a scheduler that is not live.
                type: integer
              splitGroups:
                description: Counts this policy's groups whose pods name more than one scheduler.
                type: integer
              addresses:
                description: Clients send their requests to these addresses.
                type: object
                properties:
                  proxy:
                    description: This is the host:port of the HTTP proxy.
                    type: string
                  picker:
                    description: This is the host:port of the endpoint picker.
                    type: string
              routerPorts:
                description: The routers listen on these ports for this policy.
                type: array
                items:
                  type: object
                  properties:
                    name:
                      description: 'Says what the port is for: `proxy`, `picker`, or a Service''s port, as in `80`
                        or `web:80`.'
                      type: string
                    port:
                      description: Every router listens on this port.
                      type: integer
                  required:
                  - name
                  - port
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              ejectedPods:
                description: Names up to 16 pods that a router leaves out, because they keep failing.
                type: array
                items:
                  type: string
            description: Reports what the operator last saw.
            default:
              observedGeneration: -1
        required:
        - spec
