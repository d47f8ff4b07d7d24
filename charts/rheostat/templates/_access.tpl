{{/*
A role's ServiceAccount and all its rights: include "rheostat.access" (list . "operator" $rules).
$rules is YAML text with up to three lists of RBAC rules:
  cluster  granted in the whole cluster, whatever is watched
  watched  granted wherever Rheostat acts: everywhere, or in each of watchNamespaces and its own
  own      granted in the release's namespace
*/}}
{{- define "rheostat.access" -}}
{{- $root := first . }}
{{- $role := index . 1 }}
{{- $rules := last . | fromYaml }}
{{- with $rules.Error }}{{ fail (print "the rules of " $role " are not YAML: " .) }}{{ end }}
{{- $watched := $rules.watched | default list }}
{{- $everywhere := $rules.cluster | default list }}
{{- $own := $rules.own | default list -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "rheostat.metadata" (list $root $role) | nindent 2 }}
  {{- with and (has $role (list "operator" "router")) $root.Values.sources.serviceAccountAnnotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- if $root.Values.watchNamespaces }}
{{- $own = concat $own $watched }}
{{- range without (uniq $root.Values.watchNamespaces) $root.Release.Namespace }}
{{- include "rheostat.grant" (list $root $role . $watched) }}
{{- end }}
{{- else }}
{{- $everywhere = concat $everywhere $watched }}
{{- end }}
{{- include "rheostat.grant" (list $root $role $root.Release.Namespace $own) }}
{{- include "rheostat.grant" (list $root $role "" $everywhere) }}
{{- end }}

{{/* Renders a Role and its binding from (list . ROLE NAMESPACE RULES). With no namespace, both are cluster-wide. */}}
{{- define "rheostat.grant" -}}
{{- $root := first . }}
{{- $role := index . 1 }}
{{- $namespace := index . 2 }}
{{- $kind := empty $namespace | ternary "ClusterRole" "Role" }}
{{- $metadata := include "rheostat.metadata" (list $root $role) | fromYaml }}
{{- if $namespace }}{{ $_ := set $metadata "namespace" $namespace }}{{ else }}{{ $_ := unset $metadata "namespace" }}{{ end }}
{{- with last . }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  {{- toYaml $metadata | nindent 2 }}
rules:
  {{- toYaml . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  {{- toYaml $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: rheostat-{{ $role }}}
subjects:
  - {kind: ServiceAccount, name: rheostat-{{ $role }}, namespace: {{ quote $root.Release.Namespace }}}
{{- end }}
{{- end }}

{{/* The rules for running MetricSources. */}}
{{- define "rheostat.sourceRules" -}}
- {apiGroups: [""], resources: [pods], verbs: [list, watch]}
- {apiGroups: [metrics.k8s.io], resources: [pods], verbs: [list]}
- {apiGroups: [external.metrics.k8s.io], resources: ["*"], verbs: [list]}
- {apiGroups: [custom.metrics.k8s.io], resources: ["*"], verbs: [get]}
{{- if .Values.rbac.readSecrets }}
- {apiGroups: [""], resources: [secrets], verbs: [get]}
{{- end }}
{{- end }}

{{/* The rules for /scale of every kind that a ScalingWindow may target, and for an environment's CronJobs. */}}
{{- define "rheostat.scaleRules" -}}
- apiGroups: [apps]
  resources: [deployments/scale, replicasets/scale, statefulsets/scale]
  verbs: [get, update]
{{- range .Values.rbac.scalable }}
- {apiGroups: [{{ quote .apiGroup }}], resources: [{{ .resource }}/scale], verbs: [get, update]}
{{- end }}
{{- if .Values.rbac.suspendCronJobs }}
- {apiGroups: [batch], resources: [cronjobs], verbs: [get, patch]}
{{- end }}
{{- end }}
