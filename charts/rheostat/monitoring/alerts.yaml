groups:
  - name: rheostat
    rules:
      - alert: RheostatHasNoLeader
        expr: absent(rheostat_leader == 1) or count(rheostat_leader == 1 and rheostat_shard < rheostat_shards) < max(rheostat_shards)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: An operator shard has no leader.
          description: In its namespaces, nothing is scaled and no status is written. Look at the operator's pods and logs.
      - alert: RheostatScalingIsBlind
        expr: min by (namespace, policy) (rheostat_scaling_unknown) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: ScalingWindow {{ $labels.namespace }}/{{ $labels.policy }} lacks data.
          description: A metric is unknown or partial, or a rule fails, so the count cannot fall. Its status says which.
      - alert: RheostatTargetIsNotScaled
        expr: |
          max by (namespace, policy) (rheostat_scaling_desired_replicas{acting="true"})
          != max by (namespace, policy) (rheostat_scaling_current_replicas)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The target of ScalingWindow {{ $labels.namespace }}/{{ $labels.policy }} is not at the desired count.
          description: Writes to /scale fail, or something keeps undoing them. Look at the policy's status and Events.
      - alert: RheostatScaleUpIsBlocked
        expr: max by (namespace, policy) (rheostat_scaling_blocked) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The target of ScalingWindow {{ $labels.namespace }}/{{ $labels.policy }} cannot get its pods.
          description: A quota or the scheduler refuses them. The policy's status has the message.
      - alert: RheostatScaleDownIsHeld
        expr: max by (namespace, policy) (rheostat_scaling_held) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: ScalingWindow {{ $labels.namespace }}/{{ $labels.policy }} keeps more replicas than its rules ask for.
          description: It lacks evidence for a scale-down, as in a stuck rollout. Its status says what is missing.
      - alert: RheostatSourceIsStale
        expr: max by (namespace, source) (rheostat_source_targets - rheostat_source_fresh_targets) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: MetricSource {{ $labels.namespace }}/{{ $labels.source }} has targets without a fresh sample.
          description: Its status names the cause.
      - alert: RheostatDecisionsAreLate
        expr: histogram_quantile(0.95, sum by (le) (rate(rheostat_scaling_decision_lag_seconds_bucket[5m]))) > 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Scaling decisions come more than a second after their samples.
          description: The operator is short of CPU. Give it more, add shards, or lengthen the sources' intervals.
