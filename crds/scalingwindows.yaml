---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: scalingwindows.rheostat.dev
spec:
  group: rheostat.dev
  scope: Namespaced
  names:
    kind: ScalingWindow
    listKind: ScalingWindowList
    plural: scalingwindows
    singular: scalingwindow
    shortNames:
    - sw
    categories:
    - rheostat
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Kind
      type: string
      jsonPath: .spec.target.kind
      priority: 1
    - name: Target
      type: string
      jsonPath: .spec.target.name
    - name: Min
      type: integer
      jsonPath: .spec.minReplicas
    - name: Max
      type: integer
      jsonPath: .spec.maxReplicas
    - name: Current
      type: integer
      jsonPath: .status.currentReplicas
    - name: Desired
      type: integer
      jsonPath: .status.desiredReplicas
    - name: Rule
      type: string
      jsonPath: .status.lastDecision.rule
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
        description: 'Scales a workload by rules over windows of metrics and by schedules, and to zero when it is
          idle.


          Missing data never scales anything down.'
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
              dryRun:
                description: Decides and reports, but changes nothing, owns nothing and conflicts with nothing.
                type: boolean
                default: false
              target:
                description: What is scaled.
                type: object
                properties:
                  apiVersion:
                    description: The target's API group and version.
                    type: string
                    maxLength: 317
                    pattern: ^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[a-z0-9][-a-z0-9]*$
                    default: apps/v1
                  kind:
                    description: Any namespaced kind that has the /scale subresource.
                    type: string
                    maxLength: 63
                    pattern: ^[A-Za-z][-A-Za-z0-9]*$
                    default: Deployment
                  name:
                    description: The target's name, in the policy's namespace.
                    type: string
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                required:
                - name
              sources:
                description: MetricSources in this namespace. Their metric names are merged.
                type: array
                items:
                  type: string
                  maxLength: 253
                  pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                maxItems: 16
                x-kubernetes-list-type: set
              minReplicas:
                description: The count when no rule applies, and the least. With `idle` or `wake`, at least 1 while
                  awake.
                type: integer
                maximum: 100000
                minimum: 0
                default: 1
              maxReplicas:
                description: The greatest count. Required where there are rules.
                type: integer
                maximum: 100000
                minimum: 1
              rules:
                description: What the count should be. Their CEL sees `metrics`, `replicas`, `readyReplicas` and
                  `now`.
                type: array
                items:
                  type: object
                  properties:
                    name:
                      description: Names the rule in status, Events and explanations.
                      type: string
                      maxLength: 63
                      pattern: ^[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$
                    window:
                      description: '`metrics.x` is the aggregate over this long. Without a window it is the latest
                        sample.'
                      type: string
                      maxLength: 32
                      pattern: "^(0|(([0-9]+(?:\\.[0-9]*)?|\\.[0-9]+)(ns|us|\xB5s|ms|s|m|h))+)$"
                    aggregate:
                      description: avg, min, max, or a percentile from p50 to p99. Averages and percentiles are
                        weighted by time.
                      type: string
                      pattern: ^(avg|min|max|p[5-9][0-9])$
                      default: avg
                    schedule:
                      description: The rule applies only while this is open.
                      type: object
                      properties:
                        days:
                          description: Days such as Sat, or ranges such as Mon-Fri. Every day if left out.
                          type: array
                          items:
                            type: string
                            maxLength: 128
                            minLength: 1
                          maxItems: 7
                          minItems: 1
                        from:
                          description: The first minute inside, such as "08:00".
                          type: string
                          pattern: ^([01]?[0-9]|2[0-3]):[0-5][0-9]$
                        to:
                          description: The first minute outside. A span past midnight belongs to the day on which
                            it starts.
                          type: string
                          pattern: ^(([01]?[0-9]|2[0-3]):[0-5][0-9]|24:00)$
                        cron:
                          description: 'When the schedule opens, in five fields: minute, hour, day of month, month,
                            day of week.'
                          type: string
                          maxLength: 128
                          minLength: 1
                        duration:
                          description: How long it stays open after each time that `cron` names.
                          type: string
                          maxLength: 32
                          pattern: "^(0|(([0-9]+(?:\\.[0-9]*)?|\\.[0-9]+)(ns|us|\xB5s|ms|s|m|h))+)$"
                          x-kubernetes-validations:
                          - message: must be from 1s to 8784h
                            rule: duration(self) >= duration('1s') && duration(self) <= duration('8784h')
                        timeZone:
                          description: The IANA zone whose wall clock is meant, such as Europe/Berlin.
                          type: string
                          maxLength: 128
                          minLength: 1
                          default: UTC
                      x-kubernetes-validations:
                      - message: give either cron and duration, or days, from and to
                        rule: has(self.cron) != (has(self.days) || has(self.from) || has(self.to))
                      - message: cron and duration go together
                        rule: has(self.cron) == has(self.duration)
                      - message: from and to go together; leave both out for whole days
                        rule: has(self.from) == has(self.to)
                    when:
                      description: CEL. The rule applies only while this is true.
                      x-kubernetes-int-or-string: true
                    keepFor:
                      description: The rule goes on applying for this long after `when` was last true, and never
                        asks for less meanwhile.
                      type: string
                      maxLength: 32
                      pattern: "^(0|(([0-9]+(?:\\.[0-9]*)?|\\.[0-9]+)(ns|us|\xB5s|ms|s|m|h))+)$"
                      x-kubernetes-validations:
                      - message: must be from 1s to 24h
                        rule: duration(self) >= duration('1s') && duration(self) <= duration('24h')
                    replicas:
                      description: CEL. The count that the rule asks for, rounded up. The highest among the rules
                        wins.
                      x-kubernetes-int-or-string: true
                    atMost:
                      description: CEL. Caps what all rules ask for, though never below the minimum.
                      x-kubernetes-int-or-string: true
                  required:
                  - name
                  x-kubernetes-validations:
                  - message: give replicas, atMost or both
                    rule: has(self.replicas) || has(self.atMost)
                  - fieldPath: .keepFor
                    message: keepFor needs when
                    rule: '!has(self.keepFor) || has(self.when)'
                maxItems: 32
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              idle:
                description: When to sleep at zero replicas. Without rules, the count is left alone while awake.
                type: object
                properties:
                  when:
                    description: 'CEL on the latest samples. The target sleeps once this has stayed true, and wakes
                      when it is false. With `wake.front` it may be left out: idle then means no connections.'
                    x-kubernetes-int-or-string: true
                  for:
                    description: 'How long `when` must be seen true without a break. For a follower: how long it
                      stays up when it was woken alone.'
                    type: string
                    maxLength: 32
                    pattern: "^(0|(([0-9]+(?:\\.[0-9]*)?|\\.[0-9]+)(ns|us|\xB5s|ms|s|m|h))+)$"
                    default: 5m
                  follows:
                    description: Another ScalingWindow in this namespace to sleep and wake with.
                    type: string
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                x-kubernetes-validations:
                - message: give exactly one of when, follows
                  rule: '!has(self.when) || !has(self.follows)'
              wake:
                description: Wakes the target on any TCP connection to its Service, which is held until a pod is
                  Ready.
                type: object
                properties:
                  service:
                    description: The Service whose connections wake the target. It is never edited.
                    type: string
                    maxLength: 63
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                  front:
                    description: The name of a second Service to make, which always leads through the router. Its
                      connections are activity, so `idle.when` may be left out.
                    type: string
                    maxLength: 63
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                  ports:
                    description: The Service's ports that wake the target, by number or name. By default, all.
                    type: array
                    items:
                      x-kubernetes-int-or-string: true
                    maxItems: 100
                  timeout:
                    description: How long a connection waits for a Ready pod before it is closed. The wake goes
                      on.
                    type: string
                    maxLength: 32
                    pattern: "^(0|(([0-9]+(?:\\.[0-9]*)?|\\.[0-9]+)(ns|us|\xB5s|ms|s|m|h))+)$"
                    x-kubernetes-validations:
                    - message: must be from 100ms to 1h
                      rule: duration(self) >= duration('100ms') && duration(self) <= duration('1h')
                    default: 2m
                  ignorePaths:
                    description: Paths, without a query, whose HTTP GET wakes nothing and is not activity.
                    type: array
                    items:
                      type: string
                      maxLength: 256
                      pattern: ^/[!-\"$->@-~]*$
                    maxItems: 32
                    default:
                    - /metrics
                required:
                - service
                x-kubernetes-validations:
                - fieldPath: .front
                  message: front names a second Service, which Rheostat makes; give it another name than service
                  rule: '!has(self.front) || self.front != self.service'
              behavior:
                description: How fast the count may change, as in autoscaling/v2.
                type: object
                properties:
                  scaleUp:
                    description: By default the count rises at once.
                    type: object
                    properties:
                      stabilizationWindowSeconds:
                        description: The count rises only to the lowest recommendation of this many seconds.
                        type: integer
                        maximum: 3600
                        minimum: 0
                        default: 0
                      selectPolicy:
                        description: Whether the policy that allows the most change counts, or the least, or no
                          change is allowed.
                        type: string
                        enum:
                        - Max
                        - Min
                        - Disabled
                        default: Max
                      policies:
                        description: Limits on the rate of change. There is none by default.
                        type: array
                        items:
                          type: object
                          properties:
                            type:
                              description: Whether `value` is a number of pods, or a percentage of the count at
                                the start of the period.
                              type: string
                              enum:
                              - Pods
                              - Percent
                            value:
                              description: The greatest change within the period.
                              type: integer
                              maximum: 2147483647
                              minimum: 1
                            periodSeconds:
                              description: The length of the period.
                              type: integer
                              maximum: 1800
                              minimum: 1
                          required:
                          - type
                          - value
                          - periodSeconds
                        maxItems: 16
                      tolerance:
                        description: A rule that reads metrics and is within this fraction of the current count
                          asks for no change.
                        x-kubernetes-preserve-unknown-fields: true
                    default: {}
                  scaleDown:
                    description: By default the count falls after 300 seconds of stabilization.
                    type: object
                    properties:
                      stabilizationWindowSeconds:
                        description: The count falls only to the highest recommendation of this many seconds.
                        type: integer
                        maximum: 3600
                        minimum: 0
                        default: 300
                      selectPolicy:
                        description: Whether the policy that allows the most change counts, or the least, or no
                          change is allowed.
                        type: string
                        enum:
                        - Max
                        - Min
                        - Disabled
                        default: Max
                      policies:
                        description: Limits on the rate of change. There is none by default.
                        type: array
                        items:
                          type: object
                          properties:
                            type:
                              description: Whether `value` is a number of pods, or a percentage of the count at
                                the start of the period.
                              type: string
                              enum:
                              - Pods
                              - Percent
                            value:
                              description: The greatest change within the period.
                              type: integer
                              maximum: 2147483647
                              minimum: 1
                            periodSeconds:
                              description: The length of the period.
                              type: integer
                              maximum: 1800
                              minimum: 1
                          required:
                          - type
                          - value
                          - periodSeconds
                        maxItems: 16
                      tolerance:
                        description: A rule that reads metrics and is within this fraction of the current count
                          asks for no change.
                        x-kubernetes-preserve-unknown-fields: true
                    default: {}
                default: {}
              fallback:
                description: A floor for when metrics stay unknown.
                type: object
                properties:
                  after:
                    description: How long a rule must have been unknown.
                    type: string
                    maxLength: 32
                    pattern: "^(0|(([0-9]+(?:\\.[0-9]*)?|\\.[0-9]+)(ns|us|\xB5s|ms|s|m|h))+)$"
                    default: 1m
                  replicas:
                    description: The floor from then on. It also wakes a sleeping target.
                    type: integer
                    maximum: 100000
                    minimum: 1
                required:
                - replicas
            required:
            - target
            x-kubernetes-validations:
            - fieldPath: .maxReplicas
              message: maxReplicas is required where there are rules
              rule: '!has(self.rules) || size(self.rules) == 0 || has(self.maxReplicas)'
            - fieldPath: .minReplicas
              message: minReplicas must not be greater than maxReplicas
              rule: '!has(self.maxReplicas) || self.minReplicas <= self.maxReplicas'
            - fieldPath: .rules
              message: give rules, idle or both
              rule: (has(self.rules) && size(self.rules) > 0) || has(self.idle)
            - fieldPath: .idle
              message: give exactly one of when, follows; only with wake.front may both be left out
              rule: '!has(self.idle) || has(self.idle.when) || has(self.idle.follows) || (has(self.wake) && has(self.wake.front))'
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
              currentReplicas:
                description: The count that the target is set to.
                type: integer
              desiredReplicas:
                description: The count that the policy wants.
                type: integer
              lastDecision:
                description: The last decision that changed the desired count.
                type: object
                properties:
                  time:
                    description: When it was made.
                    type: string
                    format: date-time
                  replicas:
                    description: The count that was decided on.
                    type: integer
                  rule:
                    description: The rule that won, or else the part of the spec that settled the count, such as
                      minReplicas or idle.
                    type: string
                  reason:
                    description: Why, for people.
                    type: string
                  inputs:
                    description: The metrics as that rule saw them, with `replicas` and `readyReplicas`.
                    type: object
                    additionalProperties:
                      type: number
                required:
                - time
                - replicas
                - rule
                - reason
              addresses:
                description: Where to connect.
                type: object
                properties:
                  wake:
                    description: The host:port at which a connection wakes the target. Of several ports, the first.
                    type: string
              routerPorts:
                description: The ports on which routers listen for this policy.
                type: array
                items:
                  type: object
                  properties:
                    name:
                      description: 'What the port is for: `proxy`, `picker`, or the number of the Service''s port
                        that it stands in for.'
                      type: string
                    port:
                      description: The port on every router.
                      type: integer
                  required:
                  - name
                  - port
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
            description: What the operator last saw.
            default:
              observedGeneration: -1
        required:
        - spec
