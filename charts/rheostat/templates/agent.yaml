{{- if .Values.agent.enabled }}
{{- $role := list . "agent" -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "rheostat.metadata" $role | nindent 2 }}
spec:
  updateStrategy:
    type: RollingUpdate
    {{- /* One agent at a time holds a node's checkpoint. */}}
    rollingUpdate: {maxSurge: 0, maxUnavailable: 10%}
  selector:
    matchLabels:
      {{- include "rheostat.selector" $role | nindent 6 }}
  template:
    metadata:
      {{- include "rheostat.podMetadata" $role | nindent 6 }}
    spec:
      {{- include "rheostat.podSpec" $role | nindent 6 }}
      containers:
        - name: agent
          {{- include "rheostat.image" . | nindent 10 }}
          args:
            - agent
            - --node-name=$(NODE_NAME)
            - --namespace={{ .Release.Namespace }}
            - --log-level={{ .Values.logLevel }}
            - {{ print "--plugins=" .Values.agent.plugins | quote }}
            - --cgroup-root=/node/cgroup
            - --state-dir=/node/state
            - --cpu-manager-state=/node/cpu_manager_state
          env:
            - name: NODE_NAME
              valueFrom: {fieldRef: {apiVersion: v1, fieldPath: spec.nodeName}}
            - name: RHEOSTAT_POD_UID
              valueFrom: {fieldRef: {apiVersion: v1, fieldPath: metadata.uid}}
          ports:
            - {name: health, containerPort: 8080, protocol: TCP}
          {{- include "rheostat.probes" . | nindent 10 }}
          securityContext:
            {{- /* Root owns the cgroup files, so writing them takes no capability. */}}
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
            seLinuxOptions: {type: spc_t}
          resources:
            {{- toYaml .Values.agent.resources | nindent 12 }}
          volumeMounts:
            - {name: cgroup, mountPath: /node/cgroup}
            - {name: state, mountPath: /node/state}
            - {name: cpu-manager-state, mountPath: /node/cpu_manager_state, readOnly: true}
      volumes:
        - name: cgroup
          hostPath: {path: /sys/fs/cgroup, type: Directory}
        - name: state
          hostPath: {path: {{ quote .Values.agent.stateDir }}, type: DirectoryOrCreate}
        {{- /* Only this file is mounted, because the kubelet's folder holds every pod's Secrets. */}}
        - name: cpu-manager-state
          hostPath: {path: {{ quote .Values.agent.cpuManagerState }}, type: File}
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
    {{- include "rheostat.healthIngress" . | nindent 4 }}
{{- end }}
{{- end }}
