{{- /* Two accounts, so that rights given to the roles, as for the archive, never reach a shadow. */}}
{{- $name := include "shadowlane.name" . }}
{{- range $who, $account := dict "roles" $name "shadows" (printf "%s-shadow" $name) }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $account }}
  labels: {{- include "shadowlane.labels" $ | nindent 4 }}
  {{- with get $.Values.serviceAccountAnnotations $who }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
automountServiceAccountToken: false
{{- end }}
