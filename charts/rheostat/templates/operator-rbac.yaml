{{- /* docs/security.md gives the reason for each rule. */}}
{{- define "rheostat.operatorRules" -}}
watched:
  - apiGroups: [rheostat.dev]
    resources: [dispatchpolicies, metricsources, scalingwindows]
    verbs: [get, list, watch]
  - apiGroups: [rheostat.dev]
    resources: [dispatchpolicies/status, metricsources/status, scalingwindows/status]
    verbs: [patch]
  - {apiGroups: [""], resources: [events], verbs: [create, patch]}
  {{- include "rheostat.sourceRules" . | nindent 2 }}
  - {apiGroups: [apps], resources: [deployments, replicasets, statefulsets], verbs: [list, watch]}
  {{- range .Values.rbac.scalable }}
  - {apiGroups: [{{ quote .apiGroup }}], resources: [{{ .resource }}], verbs: [list, watch]}
  {{- end }}
  {{- include "rheostat.scaleRules" . | nindent 2 }}
  - {apiGroups: [batch], resources: [cronjobs], verbs: [get, list, watch]}
  {{- if .Values.rbac.createJobs }}
  - {apiGroups: [batch], resources: [jobs], verbs: [list, watch, create]}
  {{- end }}
  {{- if .Values.rbac.annotatePods }}
  - {apiGroups: [""], resources: [pods], verbs: [patch]}
  {{- end }}
  - {apiGroups: [""], resources: [resourcequotas], verbs: [list, watch]}
  - {apiGroups: [autoscaling], resources: [horizontalpodautoscalers], verbs: [list, watch]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [""], resources: [services], verbs: [list, watch, create, patch, delete]}
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list, watch, create, patch, delete]}
  {{- if include "rheostat.openShift" . }}
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices/restricted], verbs: [create]}
  {{- end }}
  {{- if .Values.rbac.deletePods }}
  - {apiGroups: [""], resources: [pods], verbs: [get, delete]}
  {{- end }}
cluster:
  - {apiGroups: [rheostat.dev], resources: [resourceplugins], verbs: [get, list, watch]}
  - {apiGroups: [rheostat.dev], resources: [resourceplugins/status], verbs: [patch]}
  - {apiGroups: [""], resources: [namespaces], verbs: [list, watch]}
  {{- if not .Values.webhook.certManager.enabled }}
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    resourceNames: [rheostat]
    verbs: [list, watch, patch]
  {{- end }}
  {{- if and .Values.watchNamespaces .Values.agent.enabled }}
  {{- /* Events about a ResourcePlugin go to the namespace default, which may not be watched. */}}
  - {apiGroups: [""], resources: [events], verbs: [create, patch]}
  {{- end }}
own:
  {{- /* Every possible shard is named, so that one that is being removed can still release its Lease. */}}
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [rheostat-operator{{ range untilStep 1 32 1 }}, rheostat-operator-{{ . }}{{ end }}]
    verbs: [update]
  {{- if not .Values.webhook.certManager.enabled }}
  - {apiGroups: [""], resources: [secrets], verbs: [create]}
  - {apiGroups: [""], resources: [secrets], resourceNames: [rheostat-webhook], verbs: [list, watch, update]}
  {{- end }}
{{- end }}
{{- include "rheostat.access" (list . "operator" (include "rheostat.operatorRules" .)) }}
{{- if .Values.watchNamespaces }}
{{- $leases := dict "apiGroups" (list "coordination.k8s.io") "resources" (list "leases") "verbs" (list "get" "list" "watch") }}
{{- range uniq .Values.rbac.schedulerNamespaces }}
{{- if not (has . (append $.Values.watchNamespaces $.Release.Namespace)) }}
{{- include "rheostat.grant" (list $ "operator" . (list $leases)) }}
{{- end }}
{{- end }}
{{- end }}
