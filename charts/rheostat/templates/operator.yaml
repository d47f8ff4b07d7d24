{{- $role := list . "operator" -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "rheostat.metadata" $role | nindent 2 }}
spec:
  replicas: {{ .Values.operator.replicas }}
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels:
      {{- include "rheostat.selector" $role | nindent 6 }}
  template:
    metadata:
      {{- include "rheostat.podMetadata" $role | nindent 6 }}
    spec:
      {{- include "rheostat.podSpec" $role | nindent 6 }}
      {{- include "rheostat.spread" $role | nindent 6 }}
      containers:
        - name: operator
          {{- include "rheostat.image" . | nindent 10 }}
          args:
            - operator
            {{- include "rheostat.args" . | nindent 12 }}
            - --lease-duration={{ .Values.operator.leaseDuration }}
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
            - {name: webhook, containerPort: 9443, protocol: TCP}
            - {name: health, containerPort: 8080, protocol: TCP}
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
{{- if .Values.networkPolicy.enabled }}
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
