{{- /* RBAC cannot restrict an agent to its own node, so agent-admission.yaml does that. */}}
{{- define "rheostat.agentRules" -}}
cluster:
  - {apiGroups: [rheostat.dev], resources: [resourceplugins], verbs: [list, watch]}
  - {apiGroups: [""], resources: [nodes, pods], verbs: [list, watch]}
  - {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
  {{- if .Values.agent.evict }}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  {{- end }}
own:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [list, watch, create, patch]}
{{- end }}
{{- if .Values.agent.enabled }}
{{- include "rheostat.access" (list . "agent" (include "rheostat.agentRules" .)) }}
{{- end }}
