{{/*
Names are fixed, since a cluster has room for one Rheostat: Helm refuses a second release for that reason.
A helper that is about one role takes (list . "operator"), and reads that role's section of the values.
*/}}

{{- define "rheostat.labels" -}}
app.kubernetes.io/name: rheostat
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* This is "true" on OpenShift, and otherwise empty. */}}
{{- define "rheostat.openShift" -}}
{{ if .Capabilities.APIVersions.Has "security.openshift.io/v1" }}true{{ end }}
{{- end }}

{{/* The defaults are repeated here, because --reuse-values leaves out those that an older release lacked. */}}
{{- define "rheostat.hostPorts" -}}
{{ merge (dict) (.Values.operator.hostPorts | default dict) (dict "webhook" 19443 "health" 19681) | toJson }}
{{- end }}

{{- define "rheostat.shards" -}}
{{ .Values.operator.shards | default 1 | int }}
{{- end }}

{{- define "rheostat.selector" -}}
app.kubernetes.io/name: rheostat
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "rheostat.roleLabels" -}}
{{ include "rheostat.labels" (first .) }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{/* The metadata of an object named rheostat-ROLE in the release's namespace. */}}
{{- define "rheostat.metadata" -}}
name: rheostat-{{ last . }}
namespace: {{ (first .).Release.Namespace | quote }}
labels:
  {{- include "rheostat.roleLabels" . | nindent 2 }}
{{- end }}

{{- define "rheostat.podMetadata" -}}
{{- $role := index (first .).Values (last .) -}}
labels:
  {{- merge (include "rheostat.roleLabels" . | fromYaml) ($role.podLabels | default dict) | toYaml | nindent 2 }}
{{- $annotations := deepCopy ($role.podAnnotations | default dict) }}
{{- with and (has (last .) (list "operator" "router")) (first .).Values.sources.serviceAccountAnnotations }}
{{- /* A pod gets its cloud identity when it is created, so a change of these must replace the pods. */}}
{{- $_ := set $annotations "rheostat.dev/service-account" (toJson . | sha256sum) }}
{{- end }}
{{- with $annotations }}
annotations:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{/* What the pods of all roles share: the account, pull Secrets and placement. */}}
{{- define "rheostat.podSpec" -}}
{{- $role := index (first .).Values (last .) -}}
serviceAccountName: rheostat-{{ last . }}
enableServiceLinks: false
{{- with (first .).Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- with $role.priorityClassName }}
priorityClassName: {{ quote . }}
{{- end }}
nodeSelector:
  {{- merge (dict) ($role.nodeSelector | default dict) (dict "kubernetes.io/os" "linux") | toYaml | nindent 2 }}
{{- with $role.tolerations }}
tolerations:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- with $role.affinity }}
affinity:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{/* Keeps a Deployment's replicas apart where there is room. */}}
{{- define "rheostat.spread" -}}
topologySpreadConstraints:
  {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
  - topologyKey: {{ . }}
    maxSkew: 1
    whenUnsatisfiable: ScheduleAnyway
    matchLabelKeys: [pod-template-hash]
    labelSelector:
      matchLabels:
        {{- include "rheostat.selector" $ | nindent 8 }}
  {{- end }}
{{- end }}

{{- define "rheostat.disruptionBudget" -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "rheostat.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "rheostat.selector" . | nindent 6 }}
{{- end }}

{{/* The helpers from here on take the chart's root, and go into a container. */}}

{{- define "rheostat.image" -}}
{{- $image := .Values.image -}}
{{- $version := ternary (print "@" $image.digest) (print ":" ($image.tag | default .Chart.AppVersion)) (not (empty $image.digest)) -}}
image: {{ print $image.repository $version | quote }}
imagePullPolicy: {{ $image.pullPolicy }}
{{- end }}

{{/* The restricted Pod Security Standard. The user is left to the image, or to OpenShift. */}}
{{- define "rheostat.restricted" -}}
securityContext:
  runAsNonRoot: true
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
  seccompProfile: {type: RuntimeDefault}
{{- end }}

{{/* The container needs a port named health, which is also where the ServiceMonitor scrapes. */}}
{{- define "rheostat.probes" -}}
startupProbe:
  httpGet: {path: /healthz, port: health}
  periodSeconds: 1
  timeoutSeconds: 5
  failureThreshold: 300
readinessProbe:
  httpGet: {path: /readyz, port: health}
  periodSeconds: 2
  timeoutSeconds: 5
livenessProbe:
  httpGet: {path: /healthz, port: health}
  periodSeconds: 10
  timeoutSeconds: 10
  failureThreshold: 6
{{- end }}

{{- define "rheostat.namespaceArgs" -}}
- --namespace={{ .Release.Namespace }}
{{- range .Values.watchNamespaces }}
- --watch-namespace={{ . }}
{{- end }}
{{- end }}

{{/* The flags that the operator and the router share. */}}
{{- define "rheostat.args" -}}
{{ include "rheostat.namespaceArgs" . }}
- --log-level={{ .Values.logLevel }}
{{- range .Values.sources.allowAddresses }}
- {{ print "--allow-address=" . | quote }}
{{- end }}
{{- range .Values.sources.denyAddresses }}
- {{ print "--deny-address=" . | quote }}
{{- end }}
{{- range .Values.sources.cloudIdentityNamespaces }}
- {{ print "--cloud-identity-namespace=" . | quote }}
{{- end }}
{{- end }}

{{/* A NetworkPolicy's ingress rule for the health port. */}}
{{- define "rheostat.healthIngress" -}}
- ports: [{port: health, protocol: TCP}]
  {{- with .Values.networkPolicy.monitoring }}
  from:
    {{- concat . ($.Values.networkPolicy.apiServer | default list) | toYaml | nindent 4 }}
  {{- end }}
{{- end }}
