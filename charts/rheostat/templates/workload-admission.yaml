{{- /* RBAC cannot grant a single field, and a right to patch a CronJob or a pod is a right to run any image. */}}
{{- $limits := list }}
{{- if .Values.rbac.suspendCronJobs }}
{{- $limits = append $limits (dict "name" "cronjobs" "group" "batch" "may" "suspend and resume a CronJob" "rule" "object.spec.jobTemplate == oldObject.spec.jobTemplate && object.spec.schedule == oldObject.spec.schedule") }}
{{- end }}
{{- if .Values.rbac.annotatePods }}
{{- $limits = append $limits (dict "name" "pods" "group" "" "may" "annotate a pod" "rule" "object.spec == oldObject.spec") }}
{{- end }}
{{- range $limits }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: rheostat-{{ .name }}
  labels:
    {{- include "rheostat.labels" $ | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [{{ quote .group }}], apiVersions: [v1], resources: [{{ .name }}], operations: [UPDATE]}
  matchConditions:
    - name: rheostat
      expression: >-
        ['operator', 'router'].exists(role,
        request.userInfo.username == 'system:serviceaccount:{{ $.Release.Namespace }}:rheostat-' + role)
  validations:
    - expression: >-
        {{ .rule }} && object.metadata.?labels.orValue({}) == oldObject.metadata.?labels.orValue({})
      message: Rheostat may only {{ .may }}
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: rheostat-{{ .name }}
  labels:
    {{- include "rheostat.labels" $ | nindent 4 }}
spec:
  policyName: rheostat-{{ .name }}
  validationActions: [Deny]
{{- end }}
