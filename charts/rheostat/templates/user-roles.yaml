{{- /* ResourcePlugins reach every pod of a node, so they are left to the cluster's administrators. */}}
{{- $verbs := dict "view" (list "get" "list" "watch") "edit" (list "get" "list" "watch" "create" "update" "patch" "delete" "deletecollection") }}
{{- range $name, $granted := $verbs }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: rheostat-{{ $name }}
  labels:
    {{- include "rheostat.labels" $ | nindent 4 }}
    {{- if $.Values.rbac.aggregate }}
    rbac.authorization.k8s.io/aggregate-to-{{ $name }}: "true"
    {{- end }}
rules:
  - apiGroups: [rheostat.dev]
    resources: [dispatchpolicies, metricsources, scalingwindows]
    verbs: {{ toJson $granted }}
  {{- /* `rheostat history` and `rheostat savings` read each policy's history from a Lease. */}}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list]}
{{- end }}
---
{{- /* This role is for users who may read policies but not edit a namespace. It allows a write, so `view` lacks it. */}}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: rheostat-explain
  labels:
    {{- include "rheostat.labels" . | nindent 4 }}
rules:
  - apiGroups: [rheostat.dev]
    resources: [dispatchpolicies, metricsources, scalingwindows]
    verbs: [get]
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create, get]}
