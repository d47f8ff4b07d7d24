{{- $role := list . "operator" }}
{{- $onHost := .Values.operator.hostNetwork }}
{{- $ports := dict "webhook" 9443 "health" 8080 }}
{{- if $onHost }}{{ $ports = include "rheostat.hostPorts" . | fromJson }}{{ end }}
{{- $shards := include "rheostat.shards" . | int }}
{{- $reserved := .Values.operator.reservedShards | default list }}
{{- range $reserved }}
{{- if or (ge (int .) $shards) (ge (len $reserved) $shards) }}
{{- fail "operator.reservedShards: each must be below operator.shards, and one shard must be left for the other namespaces" }}
{{- end }}
{{- end }}
{{- if eq (int $ports.webhook) (int $ports.health) }}{{ fail "operator.hostPorts: give webhook and health different ports" }}{{ end -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "rheostat.metadata" $role | nindent 2 }}
spec:
  replicas: {{ .Values.operator.replicas }}
  strategy:
    type: RollingUpdate
    {{- if $onHost }}
    {{- /* A new pod cannot start beside an old one that holds the node's ports, and there may be no spare node. */}}
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
    {{- else }}
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
    {{- end }}
  selector:
    matchLabels:
      {{- include "rheostat.selector" $role | nindent 6 }}
  template:
    metadata:
      {{- include "rheostat.podMetadata" $role | nindent 6 }}
    spec:
      {{- include "rheostat.podSpec" $role | nindent 6 }}
      {{- include "rheostat.spread" $role | nindent 6 }}
      {{- if $onHost }}
      hostNetwork: true
      {{- /* Sources name Services, which the node's own resolver does not know. */}}
      dnsPolicy: ClusterFirstWithHostNet
      {{- end }}
      containers:
        - name: operator
          {{- include "rheostat.image" . | nindent 10 }}
          args:
            - operator
            {{- include "rheostat.args" . | nindent 12 }}
            {{- if $onHost }}
            - --webhook-port={{ int $ports.webhook }}
            - --health-port={{ int $ports.health }}
            {{- end }}
            - --lease-duration={{ .Values.operator.leaseDuration }}
            {{- if gt $shards 1 }}
            - --shards={{ $shards }}
            {{- end }}
            {{- range $reserved }}
            - --reserved-shard={{ int . }}
            {{- end }}
            - --shutdown-delay=5s
            - --kube-proxy-delay={{ int .Values.router.kubeProxyDelaySeconds }}s
            {{- if .Values.webhook.certManager.enabled }}
            - --cert-dir=/certificate
            {{- else }}
            - --webhook-secret=rheostat-webhook
            - --webhook-service=rheostat-webhook
            - --webhook-configuration=rheostat
            - --certificate-renewal={{ .Values.webhook.certificateRenewal }}
            {{- end }}
          ports:
            {{- range $name := list "webhook" "health" }}
            {{- $port := int (index $ports $name) }}
            - {name: {{ $name }}, containerPort: {{ $port }}, {{ if $onHost }}hostPort: {{ $port }}, {{ end }}protocol: TCP}
            {{- end }}
          {{- include "rheostat.probes" . | nindent 10 }}
          {{- include "rheostat.restricted" . | nindent 10 }}
          resources:
            {{- toYaml .Values.operator.resources | nindent 12 }}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            {{- if .Values.webhook.certManager.enabled }}
            - {name: certificate, mountPath: /certificate, readOnly: true}
            {{- end }}
      volumes:
        {{- /* The volume is in memory, because private keys are written to it. */}}
        - name: tmp
          emptyDir: {medium: Memory, sizeLimit: 16Mi}
        {{- if .Values.webhook.certManager.enabled }}
        - name: certificate
          secret: {secretName: rheostat-webhook-issued}
        {{- end }}
---
{{ include "rheostat.disruptionBudget" $role }}
{{- /* Network plugins do not apply a NetworkPolicy to a pod on the host's network. */}}
{{- if and .Values.networkPolicy.enabled (not $onHost) }}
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
    - ports: [{port: webhook, protocol: TCP}]
      {{- with .Values.networkPolicy.apiServer }}
      from:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    {{- include "rheostat.healthIngress" . | nindent 4 }}
{{- end }}
