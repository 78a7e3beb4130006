{{- $policy := .Values.networkPolicy }}
{{- if $policy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "shadowlane.name" . }}-shadow
  namespace: {{ $policy.namespace | default .Release.Namespace }}
  labels: {{- include "shadowlane.labels" . | nindent 4 }}
spec:
  podSelector:
    # Never empty, which would select every pod of the namespace, the primary among them.
    matchLabels: {{- $policy.podLabels | default (dict "shadowlane/shadow" (toString .Values.config.name)) | toYaml | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: {{ .Release.Namespace | quote }}}
          podSelector:
            matchLabels: {{- include "shadowlane.selector" . | nindent 14 }}
            matchExpressions:
              - {key: app.kubernetes.io/component, operator: In, values: [gateway, worker, jobs]}
    {{- with $policy.ingress }}{{ toYaml . | nindent 4 }}{{ end }}
  egress:
    - ports:
        - {protocol: UDP, port: 53}
        - {protocol: TCP, port: 53}
    {{- with $policy.egress }}{{ toYaml . | nindent 4 }}{{ end }}
{{- end }}
