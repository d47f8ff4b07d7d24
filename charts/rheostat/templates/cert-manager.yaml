{{- if .Values.webhook.certManager.enabled }}
{{- $issuer := .Values.webhook.certManager.issuerRef }}
{{- if not $issuer }}
{{- /* The CA is long-lived, so that a renewal does not change what the API server must trust. */}}
{{- $issuer = dict "kind" "Issuer" "name" "rheostat-authority" }}
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  {{- include "rheostat.metadata" (list . "self-signed") | nindent 2 }}
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "rheostat.metadata" (list . "authority") | nindent 2 }}
spec:
  isCA: true
  commonName: rheostat-authority
  secretName: rheostat-authority
  duration: 87600h0m0s
  privateKey: {algorithm: ECDSA, size: 256, rotationPolicy: Never}
  issuerRef: {kind: Issuer, name: rheostat-self-signed}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  {{- include "rheostat.metadata" (list . "authority") | nindent 2 }}
spec:
  ca: {secretName: rheostat-authority}
{{- end }}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "rheostat.metadata" (list . "webhook") | nindent 2 }}
spec:
  secretName: rheostat-webhook-issued
  dnsNames: [rheostat-webhook.{{ .Release.Namespace }}.svc]
  usages: [digital signature, server auth]
  privateKey: {algorithm: ECDSA, size: 256, rotationPolicy: Always}
  issuerRef:
    {{- toYaml $issuer | nindent 4 }}
{{- end }}
