{{- if .Values.agent.enabled }}
{{- $role := list . "restore" -}}
{{- /* This Job runs before the agents are removed. It uses the operator's account, which may patch their Leases. */ -}}
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "rheostat.metadata" $role | nindent 2 }}
  annotations:
    helm.sh/hook: pre-delete
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 0
  template:
    metadata:
      labels:
        {{- include "rheostat.roleLabels" $role | nindent 8 }}
    spec:
      {{- include "rheostat.podSpec" (list . "operator") | nindent 6 }}
      restartPolicy: Never
      containers:
        - name: restore
          {{- include "rheostat.image" . | nindent 10 }}
          args: [restore, --namespace={{ .Release.Namespace }}]
          {{- include "rheostat.restricted" . | nindent 10 }}
          resources:
            requests: {cpu: 50m, memory: 128Mi}
            limits: {memory: 256Mi}
{{- end }}
