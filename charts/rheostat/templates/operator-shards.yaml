{{- /*
Shard 0 is in operator.yaml. The others serve no webhooks, so they have a component of their own, which the
webhook's Service does not select. They learn the number of shards from shard 0, so a change does not restart them.
*/}}
{{- $role := list . "operator-shard" }}
{{- $shards := include "rheostat.shards" . | int }}
{{- range $number := untilStep 1 $shards 1 }}
{{- $shard := dict "rheostat.dev/shard" (toString $number) }}
{{- $selector := merge (include "rheostat.selector" $role | fromYaml) $shard }}
{{- $own := dict "name" (print "rheostat-operator-" $number) "labels" $shard }}
{{- $metadata := mergeOverwrite (include "rheostat.metadata" $role | fromYaml) $own }}
{{- $pod := include "rheostat.podMetadata" (list $ "operator") | fromYaml }}
{{- $budget := include "rheostat.disruptionBudget" $role | fromYaml }}
{{- $spread := include "rheostat.spread" $role | fromYaml }}
{{- range $spread.topologySpreadConstraints }}{{ $_ := set .labelSelector "matchLabels" $selector }}{{ end }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- toYaml $metadata | nindent 2 }}
spec:
  replicas: {{ $.Values.operator.replicas }}
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels:
      {{- toYaml $selector | nindent 6 }}
  template:
    metadata:
      {{- mergeOverwrite $pod (dict "labels" $selector) | toYaml | nindent 6 }}
    spec:
      {{- include "rheostat.podSpec" (list $ "operator") | nindent 6 }}
      {{- toYaml $spread | nindent 6 }}
      containers:
        - name: operator
          {{- include "rheostat.image" $ | nindent 10 }}
          args:
            - operator
            {{- include "rheostat.args" $ | nindent 12 }}
            - --shard={{ $number }}
            - --lease-duration={{ $.Values.operator.leaseDuration }}
            - --kube-proxy-delay={{ int $.Values.router.kubeProxyDelaySeconds }}s
          ports:
            - {name: health, containerPort: 8080, protocol: TCP}
          {{- include "rheostat.probes" $ | nindent 10 }}
          {{- include "rheostat.restricted" $ | nindent 10 }}
          resources:
            {{- toYaml $.Values.operator.resources | nindent 12 }}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: tmp
          emptyDir: {medium: Memory, sizeLimit: 16Mi}
---
{{ mergeOverwrite $budget (dict "metadata" $metadata "spec" (dict "selector" (dict "matchLabels" $selector))) | toYaml }}
{{- end }}
{{- if and .Values.networkPolicy.enabled (gt $shards 1) }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "rheostat.metadata" $role | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "rheostat.selector" $role | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    {{- include "rheostat.healthIngress" . | nindent 4 }}
{{- end }}
