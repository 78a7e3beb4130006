apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "shadowlane.name" . }}
  labels: {{- include "shadowlane.labels" . | nindent 4 }}
data: {{- merge (dict "shadowlane.yaml" (include "shadowlane.config" .)) .Values.files | toYaml | nindent 2 }}
{{- if not .Values.secret.existing }}
{{- range list "SHADOWLANE_TOKEN" "REDIS_URL" }}
{{- $_ := required (printf "set secret.values.%s, or name a Secret in secret.existing" .) (get $.Values.secret.values .) }}
{{- end }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "shadowlane.name" . }}
  labels: {{- include "shadowlane.labels" . | nindent 4 }}
data:
  {{- range $key, $value := .Values.secret.values }}
  {{ $key }}: {{ b64enc $value | quote }}
  {{- end }}
{{- else if .Values.secret.values }}
{{- fail "give secret.existing or secret.values, not both" }}
{{- end }}
