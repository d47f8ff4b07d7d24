{{- /* Once Rheostat has gone, nothing would wake a target that sleeps. */}}
{{- $hook := list . "wake-all" -}}
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "rheostat.metadata" $hook | nindent 2 }}
  annotations:
    helm.sh/hook: pre-delete
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 2
  activeDeadlineSeconds: 240
  template:
    metadata:
      {{- /* The operator's labels and annotations are left out, because a mesh's sidecar would keep the Job running. */}}
      labels:
        {{- include "rheostat.roleLabels" $hook | nindent 8 }}
    spec:
      {{- include "rheostat.podSpec" (list . "operator") | nindent 6 }}
      restartPolicy: Never
      containers:
        - name: wake-all
          {{- include "rheostat.image" . | nindent 10 }}
          args:
            - wake-all
            {{- include "rheostat.namespaceArgs" . | nindent 12 }}
          {{- include "rheostat.restricted" . | nindent 10 }}
          resources:
            {{- toYaml .Values.operator.resources | nindent 12 }}
