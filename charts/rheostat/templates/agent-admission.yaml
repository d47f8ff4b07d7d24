{{- /* Both policies apply only to the agent, and identify its node by the node that its token is bound to. */}}
{{- define "rheostat.agentAdmission" -}}
failurePolicy: Fail
matchConditions:
  - name: the-agent
    expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:rheostat-agent'
variables:
  - name: node
    expression: request.userInfo.?extra[?'authentication.kubernetes.io/node-name'][?0].orValue('')
{{- end }}
{{- if and .Values.agent.enabled .Values.agent.admissionPolicy }}
{{- $labels := include "rheostat.roleLabels" (list . "agent") -}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: rheostat-agent
  labels:
    {{- $labels | nindent 4 }}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [nodes/status], operations: [UPDATE]}
      - {apiGroups: [""], apiVersions: [v1], resources: [events], operations: [CREATE]}
      - {apiGroups: [coordination.k8s.io], apiVersions: [v1], resources: [leases], operations: [CREATE, UPDATE]}
  {{- include "rheostat.agentAdmission" . | nindent 2 }}
    - name: identity
      expression: >-
        'rheostat-agent-' + (size(variables.node) > 238 ? variables.node.substring(0, 238) : variables.node)
    - {name: new, expression: dyn(object)}
    - {name: old, expression: dyn(oldObject)}
  validations:
    - expression: variables.node != ''
      message: the agent's token is bound to no node
      reason: Forbidden
    - expression: >-
        request.resource.resource != 'leases' || object.metadata.name == variables.identity ||
        (request.operation == 'UPDATE' &&
          variables.old.metadata.?annotations[?'rheostat.dev/explain-node'].orValue('') == variables.node)
      message: an agent may write only its own Lease, and answer only the questions put to its node
      reason: Forbidden
    - expression: >-
        request.resource.resource != 'events' || variables.new.?source.?component.orValue('') == variables.identity
      message: an agent may post Events only in its own name
      reason: Forbidden
    - expression: request.resource.resource != 'nodes' || object.metadata.name == variables.node
      message: an agent may write only its own Node
      reason: Forbidden
    - expression: >-
        request.resource.resource != 'nodes' || (
          ['labels', 'annotations', 'ownerReferences', 'finalizers'].all(key,
            variables.new.metadata[?key] == variables.old.metadata[?key]) &&
          [variables.new.status, variables.old.status].all(status, status.all(key,
            key in ['capacity', 'allocatable']
              ? status[key].all(name, name.startsWith('rheostat.dev/') ||
                  variables.new.status[?key][?name] == variables.old.status[?key][?name])
              : variables.new.status[?key] == variables.old.status[?key])))
      message: an agent may change only the rheostat.dev resources of its Node
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: rheostat-agent
  labels:
    {{- $labels | nindent 4 }}
spec:
  policyName: rheostat-agent
  validationActions: [Deny]
{{- if .Values.agent.evict }}
---
{{- /* An Eviction does not name a node, so the pods of its namespace are this policy's parameters. */}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: rheostat-agent-evictions
  labels:
    {{- $labels | nindent 4 }}
spec:
  paramKind: {apiVersion: v1, kind: Pod}
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods/eviction], operations: [CREATE]}
  {{- include "rheostat.agentAdmission" . | nindent 2 }}
  validations:
    - expression: >-
        variables.node != '' &&
        (params.metadata.name != request.name || params.spec.?nodeName.orValue('') == variables.node)
      message: an agent may evict only the pods of its own node
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: rheostat-agent-evictions
  labels:
    {{- $labels | nindent 4 }}
spec:
  policyName: rheostat-agent-evictions
  paramRef: {selector: {}, parameterNotFoundAction: Allow}
  validationActions: [Deny]
{{- end }}
{{- end }}
