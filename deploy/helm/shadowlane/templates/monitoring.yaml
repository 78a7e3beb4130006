{{- if .Values.serviceMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "shadowlane.name" . }}
  labels: {{- include "shadowlane.labels" . | nindent 4 }}
    {{- with .Values.serviceMonitor.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  selector:
    matchLabels: {{- include "shadowlane.selector" . | nindent 6 }}
  endpoints:
    - port: admin
      interval: {{ .Values.serviceMonitor.interval }}
    - port: http-hub
      interval: {{ .Values.serviceMonitor.interval }}
      authorization:
        credentials: {name: {{ include "shadowlane.secret" . | quote }}, key: SHADOWLANE_TOKEN}
{{- end }}
{{- range $key, $rules := .Values.prometheusRule.files }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "shadowlane.name" $ }}-{{ $key }}
  labels: {{- include "shadowlane.labels" $ | nindent 4 }}
    {{- with $.Values.prometheusRule.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec: {{- $rules | nindent 2 }}
{{- end }}
