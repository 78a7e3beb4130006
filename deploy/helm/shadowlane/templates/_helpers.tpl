{{/* Short enough for the longest suffix, "-gateway-admin", within 63 characters. */}}
{{- define "shadowlane.name" -}}
{{- $prefix := ternary "" "shadowlane-" (contains "shadowlane" .Release.Name) -}}
{{- printf "%s%s" $prefix .Release.Name | trunc 49 | trimSuffix "-" -}}
{{- end -}}

{{- define "shadowlane.secret" -}}
{{- .Values.secret.existing | default (include "shadowlane.name" .) -}}
{{- end -}}

{{- define "shadowlane.selector" -}}
app.kubernetes.io/name: shadowlane
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "shadowlane.labels" -}}
{{ include "shadowlane.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end -}}

{{- define "shadowlane.config" -}}
{{- $config := deepCopy .Values.config -}}
{{- if $config.redis_url -}}
{{- fail "config.redis_url would put a password in a ConfigMap: give REDIS_URL in the secret" -}}
{{- end -}}
{{- $gateway := dict "listen" "0.0.0.0:8080" "admin_listen" "0.0.0.0:8081" -}}
{{- $fixed := dict "redis_url" "${REDIS_URL}" "gateway" $gateway "hub" (dict "listen" "0.0.0.0:8090") -}}
{{- range $side, $_ := .Values.shadows -}}
{{- $_ := set $fixed $side (dict "url" (printf "http://%s-%s:8000" (include "shadowlane.name" $) $side)) -}}
{{- end -}}
{{- /* A rollout starts the new gateway first, so the old one may let long streams finish. */ -}}
{{- $defaults := dict "gateway" (dict "drain" "10m") -}}
{{- mergeOverwrite $defaults $config $fixed | toYaml -}}
{{- end -}}

{{- define "shadowlane.probes" -}}
{{- if has . (list "gateway" "hub") -}}
{{- $port := ternary "admin" "http" (eq . "gateway") -}}
ports:
  {{- if eq . "gateway" }}
  - {name: http, containerPort: 8080}
  - {name: admin, containerPort: 8081}
  {{- else }}
  - {name: http, containerPort: 8090}
  {{- end }}
startupProbe:
  httpGet: {path: /healthz, port: {{ $port }}}
  periodSeconds: 2
  failureThreshold: 60
livenessProbe:
  httpGet: {path: /healthz, port: {{ $port }}}
  timeoutSeconds: 5
  failureThreshold: 6
# A gateway is ready without Redis, since it serves users all the same.
readinessProbe:
  httpGet: {path: {{ ternary "/healthz" "/readyz" (eq . "gateway") }}, port: {{ $port }}}
  periodSeconds: 5
  timeoutSeconds: 5
# Requests still arrive until the Service has dropped the pod.
lifecycle:
  preStop:
    exec: {command: [sleep, "5"]}
{{- else -}}
{{- $alive := list "sh" "-c" "find \"$SHADOWLANE_ALIVE_FILE\" -mmin -1 | grep -q ." | toJson -}}
startupProbe:
  exec: {command: {{ $alive }}}
  periodSeconds: 2
  timeoutSeconds: 5
  failureThreshold: 60
livenessProbe:
  exec: {command: {{ $alive }}}
  periodSeconds: 20
  timeoutSeconds: 5
{{- end -}}
{{- end -}}
