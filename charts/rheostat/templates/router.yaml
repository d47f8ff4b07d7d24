{{- if .Values.router.enabled }}
{{- $role := list . "router" }}
{{- /* Istio's ambient mode ignores an endpoint that names a pod, and cloud load balancers one that does not. */}}
{{- $hasIstio := .Capabilities.APIVersions.Has "networking.istio.io/v1beta1" | or (.Capabilities.APIVersions.Has "networking.istio.io/v1") }}
{{- $targetRefs := index (dict "auto" (not $hasIstio) "always" true "never" false) (.Values.router.targetRefs | default "auto") }}
{{- $delay := add .Values.router.kubeProxyDelaySeconds 2 -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "rheostat.metadata" $role | nindent 2 }}
spec:
  replicas: {{ .Values.router.replicas }}
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels:
      {{- include "rheostat.selector" $role | nindent 6 }}
  template:
    metadata:
      {{- include "rheostat.podMetadata" $role | nindent 6 }}
    spec:
      {{- include "rheostat.podSpec" $role | nindent 6 }}
      {{- include "rheostat.spread" $role | nindent 6 }}
      terminationGracePeriodSeconds: {{ add $delay .Values.router.drainSeconds 5 }}
      containers:
        - name: router
          {{- include "rheostat.image" . | nindent 10 }}
          args:
            - router
            {{- include "rheostat.args" . | nindent 12 }}
            - --health-port=19680
            - --advertise=$(POD_IPS)
            - --node-name=$(NODE_NAME)
            {{- if $targetRefs }}
            - --pod-name=$(POD_NAME)
            {{- end }}
            - --shutdown-delay={{ $delay }}s
            - --drain-timeout={{ int .Values.router.drainSeconds }}s
          env:
            - name: POD_IPS
              valueFrom: {fieldRef: {apiVersion: v1, fieldPath: status.podIPs}}
            - name: POD_NAME
              valueFrom: {fieldRef: {apiVersion: v1, fieldPath: metadata.name}}
            - name: NODE_NAME
              valueFrom: {fieldRef: {apiVersion: v1, fieldPath: spec.nodeName}}
            - name: RHEOSTAT_MEMORY_LIMIT
              valueFrom: {resourceFieldRef: {containerName: router, resource: limits.memory, divisor: "1"}}
          ports:
            - {name: health, containerPort: 19680, protocol: TCP}
          {{- include "rheostat.probes" . | nindent 10 }}
          {{- include "rheostat.restricted" . | nindent 10 }}
          resources:
            {{- toYaml .Values.router.resources | nindent 12 }}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        {{- /* The volume is in memory, because sources' private keys are written to it. */}}
        - name: tmp
          emptyDir: {medium: Memory, sizeLimit: 16Mi}
---
{{ include "rheostat.disruptionBudget" $role }}
{{- if .Values.networkPolicy.enabled }}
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
    {{- $policy := .Values.networkPolicy }}
    {{- if not $policy.monitoring }}
    {{- /* The health port is open to all, so callers need no port range, which some network plugins ignore. */}}
    - {{ empty $policy.callers | ternary (dict) (dict "from" $policy.callers) | toJson }}
    {{- else }}
    - ports: [{port: 20000, endPort: 29999, protocol: TCP}]
      {{- with $policy.callers }}
      from:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    {{- end }}
    {{- include "rheostat.healthIngress" . | nindent 4 }}
    {{- if $policy.monitoring }}
    # The `router` provider asks each router for its load, and routers tell each other of their prompts.
    - ports: [{port: health, protocol: TCP}]
      from:
        {{- range list "operator" "router" "operator-shard" }}
        - podSelector:
            matchLabels:
              {{- include "rheostat.selector" (list $ .) | nindent 14 }}
        {{- end }}
        {{- if .Values.operator.hostNetwork }}
        {{- if not $policy.nodes }}
        {{- fail "networkPolicy.nodes: with operator.hostNetwork, list the nodes' addresses, such as [{ipBlock: {cidr: 10.0.0.0/16}}], so that the operator can reach the routers" }}
        {{- end }}
        {{- toYaml $policy.nodes | nindent 8 }}
        {{- end }}
    {{- end }}
{{- end }}
{{- end }}
