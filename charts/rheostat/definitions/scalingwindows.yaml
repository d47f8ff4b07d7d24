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
    - name: Pinned Until
      type: string
      jsonPath: .status.pin.until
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
              target:
                description: Names the workload to scale.
                type: object
                properties:
                  apiVersion:
                    description: This is the target's API group and version.
                    type: string
                    maxLength: 317
                    pattern: ^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[a-z0-9][-a-z0-9]*$
                    default: apps/v1
                  kind:
                    description: This may be any namespaced kind that has the /scale subresource. A CronJob of batch/v1
                      is a template, and the count is then the number of unfinished Jobs.
                    type: string
                    maxLength: 63
                    pattern: ^[A-Za-z][-A-Za-z0-9]*$
                    default: Deployment
                  name:
                    description: This is the target's name, in the policy's namespace.
                    type: string
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                required:
                - name
              targets:
                description: Selects an environment, in place of `target`. It takes `idle` and `wake`, and no rules.
                type: object
                properties:
                  selector:
                    description: Selects Deployments, StatefulSets and CronJobs of this namespace by their own labels.
                      An empty selector selects them all.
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
                  kinds:
                    description: The selector also selects objects of these kinds.
                    type: array
                    items:
                      type: object
                      properties:
                        apiVersion:
                          description: This is the kind's API group and version.
                          type: string
                          maxLength: 317
                          pattern: ^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[a-z0-9][-a-z0-9]*$
                        kind:
                          description: This is the kind's name, such as Rollout.
                          type: string
                          maxLength: 63
                          pattern: ^[A-Za-z][-A-Za-z0-9]*$
                      required:
                      - apiVersion
                      - kind
                    maxItems: 8
                  wakeOrder:
                    description: Each group is Ready before the next starts, and the members in no group come last.
                      Sleep goes in the reverse order.
                    type: array
                    items:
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
                    maxItems: 8
                  groupTimeout:
                    description: The next group goes ahead after waiting this long. Defaults to `wake.timeout`,
                      or else to 2m.
                    type: string
                    maxLength: 32
                    pattern: "^(0|(([0-9]+(?:\\.[0-9]*)?|\\.[0-9]+)(ns|us|\xB5s|ms|s|m|h))+)$"
                    x-kubernetes-validations:
                    - message: must be from 1s to 1h
                      rule: duration(self) >= duration('1s') && duration(self) <= duration('1h')
                required:
                - selector
              sources:
                description: Names MetricSources in this namespace. Rules can read the metrics of all of them.
                type: array
                items:
                  type: string
                  maxLength: 253
                  pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                maxItems: 16
                x-kubernetes-list-type: set
              minReplicas:
                description: This is the lowest count, and the count when no rule applies. With `idle` or `wake`,
                  a target that is awake has at least 1 replica.
                type: integer
                maximum: 100000
                minimum: 0
                default: 1
              maxReplicas:
                description: This is the highest count. It is required if there are rules.
                type: integer
                maximum: 100000
                minimum: 1
              rules:
                description: These rules set the count. Their CEL can read `metrics`, `replicas`, `readyReplicas`
                  and `now`.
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
                      description: The rule reads `metrics.x` as the aggregate over this long. Without a window,
                        it reads the latest sample.
                      type: string
                      maxLength: 32
                      pattern: "^(0|(([0-9]+(?:\\.[0-9]*)?|\\.[0-9]+)(ns|us|\xB5s|ms|s|m|h))+)$"
                    aggregate:
                      description: This is avg, min, max, or a percentile from p50 to p99. Averages and percentiles
                        are weighted by time.
                      type: string
                      pattern: ^(avg|min|max|p[5-9][0-9])$
                      default: avg
                    schedule:
                      description: The rule applies only while this schedule is open.
                      type: object
                      properties:
                        days:
                          description: Lists days such as Sat, or ranges such as Mon-Fri. Defaults to every day.
                          type: array
                          items:
                            type: string
                            maxLength: 128
                            minLength: 1
                          maxItems: 7
                          minItems: 1
                        from:
                          description: The schedule opens at this time of day, such as "08:00".
                          type: string
                          pattern: ^([01]?[0-9]|2[0-3]):[0-5][0-9]$
                        to:
                          description: The schedule closes at this time of day. A span past midnight belongs to
                            the day on which it starts.
                          type: string
                          pattern: ^(([01]?[0-9]|2[0-3]):[0-5][0-9]|24:00)$
                        cron:
                          description: 'Says when the schedule opens, in five fields: minute, hour, day of month,
                            month and day of week.'
                          type: string
                          maxLength: 128
                          minLength: 1
                        duration:
                          description: The schedule stays open for this long after each time that `cron` names.
                          type: string
                          maxLength: 32
                          pattern: "^(0|(([0-9]+(?:\\.[0-9]*)?|\\.[0-9]+)(ns|us|\xB5s|ms|s|m|h))+)$"
                          x-kubernetes-validations:
                          - message: must be from 1s to 8784h
                            rule: duration(self) >= duration('1s') && duration(self) <= duration('8784h')
                        timeZone:
                          description: Times are read in this IANA time zone, such as Europe/Berlin.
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
                      description: The rule applies only while this CEL expression is true.
                      x-kubernetes-int-or-string: true
                    keepFor:
                      description: The rule keeps applying for this long after `when` was last true. During that
                        time, the count that it asks for never falls.
                      type: string
                      maxLength: 32
                      pattern: "^(0|(([0-9]+(?:\\.[0-9]*)?|\\.[0-9]+)(ns|us|\xB5s|ms|s|m|h))+)$"
                      x-kubernetes-validations:
                      - message: must be from 1s to 24h
                        rule: duration(self) >= duration('1s') && duration(self) <= duration('24h')
                    replicas:
                      description: This CEL expression gives the count that the rule asks for, which is rounded
                        up. The highest count among the rules wins.
                      x-kubernetes-int-or-string: true
                    objective:
                      description: Takes the place of `replicas`. It forecasts the demand, and adjusts its own headroom.
                      type: object
                      properties:
                        demand:
                          description: This CEL expression gives the offered load, such as `metrics.arrivals`.
                          x-kubernetes-int-or-string: true
                        perReplica:
                          description: This CEL expression gives a first estimate of the load that one replica serves.
                          x-kubernetes-int-or-string: true
                        late:
                          description: This CEL expression gives the part of the load that has missed the latency
                            goal, in the same unit.
                          x-kubernetes-int-or-string: true
                        allowed:
                          description: This share of the load may be late, from 0.01% to 50%.
                          type: string
                          pattern: ^[0-9]{1,2}(\.[0-9]{1,4})?%$
                          default: 1%
                        startup:
                          description: A new replica takes this long to be Ready. By default, it is measured from
                            the target's own pods.
                          type: string
                          maxLength: 32
                          pattern: "^(0|(([0-9]+(?:\\.[0-9]*)?|\\.[0-9]+)(ns|us|\xB5s|ms|s|m|h))+)$"
                          x-kubernetes-validations:
                          - message: must be from 0s to 1h
                            rule: duration(self) >= duration('0s') && duration(self) <= duration('1h')
                      required:
                      - demand
                      - perReplica
                      - late
                    atMost:
                      description: This CEL expression caps the count that all rules ask for, but never below the
                        minimum.
                      x-kubernetes-int-or-string: true
                  required:
                  - name
                  x-kubernetes-validations:
                  - message: give replicas, atMost or both; an objective may take the place of replicas
                    rule: has(self.replicas) || has(self.objective) || has(self.atMost)
                  - fieldPath: .objective
                    message: an objective takes the place of replicas; give only one of them
                    rule: '!has(self.objective) || !has(self.replicas)'
                  - fieldPath: .window
                    message: an objective keeps its own history, so it takes no window
                    rule: '!has(self.objective) || !has(self.window)'
                  - fieldPath: .keepFor
                    message: keepFor needs when
                    rule: '!has(self.keepFor) || has(self.when)'
                maxItems: 32
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              idle:
                description: Says when the target sleeps at zero replicas. Without rules, the count is left alone
                  while the target is awake.
                type: object
                properties:
                  when:
                    description: This CEL expression reads the latest samples. The target sleeps once it has stayed
                      true, and wakes when it is false. With `awake`, `wake.front` or `wake.services` it may be
                      left out, and the target is then idle while no router has a connection for it.
                    x-kubernetes-int-or-string: true
                  for:
                    description: The target sleeps after `when` has been true for this long without a break. With
                      `follows`, this is how long the target stays up after it was woken alone.
                    type: string
                    maxLength: 32
                    pattern: "^(0|(([0-9]+(?:\\.[0-9]*)?|\\.[0-9]+)(ns|us|\xB5s|ms|s|m|h))+)$"
                    default: 5m
                  follows:
                    description: Names another ScalingWindow in this namespace. The target sleeps and wakes with
                      that one's target.
                    type: string
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                  awake:
                    description: The target wakes when one of these schedules opens, and stays awake while it is
                      open.
                    type: array
                    items:
                      type: object
                      properties:
                        days:
                          description: Lists days such as Sat, or ranges such as Mon-Fri. Defaults to every day.
                          type: array
                          items:
                            type: string
                            maxLength: 128
                            minLength: 1
                          maxItems: 7
                          minItems: 1
                        from:
                          description: The schedule opens at this time of day, such as "08:00".
                          type: string
                          pattern: ^([01]?[0-9]|2[0-3]):[0-5][0-9]$
                        to:
                          description: The schedule closes at this time of day. A span past midnight belongs to
                            the day on which it starts.
                          type: string
                          pattern: ^(([01]?[0-9]|2[0-3]):[0-5][0-9]|24:00)$
                        cron:
                          description: 'Says when the schedule opens, in five fields: minute, hour, day of month,
                            month and day of week.'
                          type: string
                          maxLength: 128
                          minLength: 1
                        duration:
                          description: The schedule stays open for this long after each time that `cron` names.
                          type: string
                          maxLength: 32
                          pattern: "^(0|(([0-9]+(?:\\.[0-9]*)?|\\.[0-9]+)(ns|us|\xB5s|ms|s|m|h))+)$"
                          x-kubernetes-validations:
                          - message: must be from 1s to 8784h
                            rule: duration(self) >= duration('1s') && duration(self) <= duration('8784h')
                        timeZone:
                          description: Times are read in this IANA time zone, such as Europe/Berlin.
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
                    maxItems: 16
                  learn:
                    description: Learns from the gaps between the target's activity how long to stay awake, and
                      when to wake ahead of a regular caller. `for` applies until there have been enough gaps.
                    type: object
                    properties:
                      coldStartCost:
                        description: One cold start is as bad as being awake for this long.
                        type: string
                        maxLength: 32
                        pattern: "^(0|(([0-9]+(?:\\.[0-9]*)?|\\.[0-9]+)(ns|us|\xB5s|ms|s|m|h))+)$"
                        x-kubernetes-validations:
                        - message: must be from 1s to 168h
                          rule: duration(self) >= duration('1s') && duration(self) <= duration('168h')
                    required:
                    - coldStartCost
                x-kubernetes-validations:
                - message: give exactly one of when, follows
                  rule: '!has(self.when) || !has(self.follows)'
                - fieldPath: .learn
                  message: a follower sleeps with its leader, so let that one learn
                  rule: '!has(self.learn) || !has(self.follows)'
              wake:
                description: Wakes the target on any TCP connection to its Service, and holds the connection until
                  a pod is Ready.
                type: object
                properties:
                  service:
                    description: Connections to this Service wake the target. Rheostat never edits the Service.
                    type: string
                    maxLength: 63
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                  services:
                    description: Connections to any Service of this namespace with these labels wake the target.
                      One that cannot lead through the router is left out, and status names it.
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
                  front:
                    description: Rheostat creates a second Service of this name, which always leads through the
                      router. Its connections count as activity, so `idle.when` may be left out.
                    type: string
                    maxLength: 63
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                  ports:
                    description: Lists the Service's ports that wake the target, by number or by name. Defaults
                      to all ports.
                    type: array
                    items:
                      x-kubernetes-int-or-string: true
                    maxItems: 100
                  timeout:
                    description: A connection is closed after it has waited this long for a Ready pod. The target
                      still wakes.
                    type: string
                    maxLength: 32
                    pattern: "^(0|(([0-9]+(?:\\.[0-9]*)?|\\.[0-9]+)(ns|us|\xB5s|ms|s|m|h))+)$"
                    x-kubernetes-validations:
                    - message: must be from 100ms to 1h
                      rule: duration(self) >= duration('100ms') && duration(self) <= duration('1h')
                    default: 2m
                  ignorePaths:
                    description: An HTTP GET or HEAD of one of these paths wakes nothing and does not count as activity.
                      It gets 503 while no pod is Ready. Write each path without a query.
                    type: array
                    items:
                      type: string
                      maxLength: 256
                      pattern: ^/[!-\"$->@-~]*$
                    maxItems: 32
                    default:
                    - /metrics
                  healthPaths:
                    description: These paths work as `ignorePaths` do, but the router answers them with 200 while
                      no pod is Ready.
                    type: array
                    items:
                      type: string
                      maxLength: 256
                      pattern: ^/[!-\"$->@-~]*$
                    maxItems: 32
                x-kubernetes-validations:
                - fieldPath: .front
                  message: front names a second Service, which Rheostat makes; give it another name than service
                  rule: '!has(self.front) || !has(self.service) || self.front != self.service'
                - fieldPath: .front
                  message: front goes with service
                  rule: '!has(self.front) || !has(self.services)'
                - message: give exactly one of service, services
                  rule: '[has(self.service), has(self.services)].filter(given, given).size() == 1'
              behavior:
                description: Limits how fast the count may change, as in autoscaling/v2.
                type: object
                properties:
                  scaleUp:
                    description: Limits scaling up. By default, the count rises at once.
                    type: object
                    properties:
                      stabilizationWindowSeconds:
                        description: The count rises only to the lowest recommendation within a window of this many
                          seconds.
                        type: integer
                        maximum: 3600
                        minimum: 0
                        default: 0
                      selectPolicy:
                        description: Max uses the policy that allows the most change, Min uses the one that allows
                          the least, and Disabled allows no change.
                        type: string
                        enum:
                        - Max
                        - Min
                        - Disabled
                        default: Max
                      policies:
                        description: These policies limit the rate of change. By default, there is no limit.
                        type: array
                        items:
                          type: object
                          properties:
                            type:
                              description: Says whether `value` is a number of pods, or a percentage of the count
                                at the start of the period.
                              type: string
                              enum:
                              - Pods
                              - Percent
                            value:
                              description: The count may change by at most this much within the period.
                              type: integer
                              maximum: 2147483647
                              minimum: 1
                            periodSeconds:
                              description: This is the length of the period.
                              type: integer
                              maximum: 1800
                              minimum: 1
                          required:
                          - type
                          - value
                          - periodSeconds
                        maxItems: 16
                      tolerance:
                        description: A rule that reads metrics asks for no change while it is within this fraction
                          of the current count.
                        x-kubernetes-preserve-unknown-fields: true
                    default: {}
                  scaleDown:
                    description: Limits scaling down. By default, the count falls after a stabilization window.
                    type: object
                    properties:
                      stabilizationWindowSeconds:
                        description: The count falls only to the highest recommendation within a window of this
                          many seconds. If a rule has an objective, the default of 300 stands for 60.
                        type: integer
                        maximum: 3600
                        minimum: 0
                        default: 300
                      selectPolicy:
                        description: Max uses the policy that allows the most change, Min uses the one that allows
                          the least, and Disabled allows no change.
                        type: string
                        enum:
                        - Max
                        - Min
                        - Disabled
                        default: Max
                      policies:
                        description: These policies limit the rate of change. By default, there is no limit.
                        type: array
                        items:
                          type: object
                          properties:
                            type:
                              description: Says whether `value` is a number of pods, or a percentage of the count
                                at the start of the period.
                              type: string
                              enum:
                              - Pods
                              - Percent
                            value:
                              description: The count may change by at most this much within the period.
                              type: integer
                              maximum: 2147483647
                              minimum: 1
                            periodSeconds:
                              description: This is the length of the period.
                              type: integer
                              maximum: 1800
                              minimum: 1
                          required:
                          - type
                          - value
                          - periodSeconds
                        maxItems: 16
                      tolerance:
                        description: A rule that reads metrics asks for no change while it is within this fraction
                          of the current count.
                        x-kubernetes-preserve-unknown-fields: true
                    default: {}
                default: {}
              fallback:
                description: Sets a minimum count that applies while metrics stay unknown.
                type: object
                properties:
                  after:
                    description: The fallback applies once a rule has been unknown for this long.
                    type: string
                    maxLength: 32
                    pattern: "^(0|(([0-9]+(?:\\.[0-9]*)?|\\.[0-9]+)(ns|us|\xB5s|ms|s|m|h))+)$"
                    default: 1m
                  replicas:
                    description: The count is at least this while the fallback applies. It also wakes a sleeping
                      target.
                    type: integer
                    maximum: 100000
                    minimum: 1
                required:
                - replicas
              budget:
                description: Shares a ResourceQuota with the other ScalingWindows that name it.
                type: object
                properties:
                  quota:
                    description: Names a ResourceQuota in this namespace.
                    type: string
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                  priority:
                    description: After all minimums, a higher priority is served first. Equal priorities share evenly.
                    type: integer
                    maximum: 1000000
                    minimum: -1000000
                    default: 0
                required:
                - quota
              scaleDownCost:
                description: This CEL expression gives the cost of removing one pod, which it reads as `target`.
                  A scale-down removes the cheapest pods.
                x-kubernetes-int-or-string: true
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
              message: give exactly one of when, follows; only with wake.front, wake.services or awake may both
                be left out
              rule: '!has(self.idle) || has(self.idle.when) || has(self.idle.follows) || (has(self.idle.awake) &&
                size(self.idle.awake) > 0) || (has(self.wake) && (has(self.wake.front) || has(self.wake.services)))'
            - message: give exactly one of target, targets
              rule: '[has(self.target), has(self.targets)].filter(given, given).size() == 1'
            - fieldPath: .rules
              message: an environment takes no rules; give a member a ScalingWindow of its own
              rule: '!has(self.targets) || !has(self.rules) || size(self.rules) == 0'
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
              currentReplicas:
                description: The target is currently set to this count.
                type: integer
              desiredReplicas:
                description: The policy wants this count.
                type: integer
              lastDecision:
                description: Records the last decision that changed the desired count.
                type: object
                properties:
                  time:
                    description: The decision was made at this time.
                    type: string
                    format: date-time
                  replicas:
                    description: This is the count that was decided.
                    type: integer
                  rule:
                    description: Names the rule that won, or else the part of the spec that set the count, such
                      as minReplicas or idle.
                    type: string
                  reason:
                    description: Explains the decision for people.
                    type: string
                  inputs:
                    description: Holds the metrics as that rule saw them, with `replicas` and `readyReplicas`.
                    type: object
                    additionalProperties:
                      type: number
                required:
                - time
                - replicas
                - rule
                - reason
              pin:
                description: Reports the pin that is in force, which `rheostat pin` or `rheostat wake` has set.
                type: object
                properties:
                  replicas:
                    description: The target is held at this count. Without a count, it is only kept awake.
                    type: integer
                  until:
                    description: The pin ends at this time.
                    type: string
                    format: date-time
                  reason:
                    description: This is the reason that was given for the pin.
                    type: string
                  previousReplicas:
                    description: This was the count before the pin. A policy without rules returns to it.
                    type: integer
                required:
                - until
                - reason
              budget:
                description: Reports the policy's part in the division of its quota.
                type: object
                properties:
                  asked:
                    description: The policy would have this many replicas without the budget.
                    type: integer
                  granted:
                    description: The division gives it this many.
                    type: integer
                required:
                - asked
                - granted
              servicesLeftOut:
                description: Says for each Service that `wake.services` selects, but that wakes nothing, why that
                  is so.
                type: object
                additionalProperties:
                  type: string
              addresses:
                description: Clients connect to these addresses.
                type: object
                properties:
                  wake:
                    description: A connection to this host:port wakes the target. If there are several ports, this
                      is the first.
                    type: string
                  services:
                    description: With `wake.services`, this has such an address for each Service.
                    type: object
                    additionalProperties:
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
            description: Reports what the operator last saw.
            default:
              observedGeneration: -1
        required:
        - spec
