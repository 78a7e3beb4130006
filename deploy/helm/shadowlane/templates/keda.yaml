{{- $keda := .Values.keda }}
{{- if $keda.enabled }}
{{- $name := printf "%s-worker" (include "shadowlane.name" .) }}
{{- $address := required "keda.address must say where Redis is, as HOST:PORT" $keda.address }}
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: {{ $name }}
  labels: {{- include "shadowlane.labels" . | nindent 4 }}
spec:
  scaleTargetRef: {name: {{ $name }}}
  minReplicaCount: {{ $keda.minReplicas }}
  maxReplicaCount: {{ $keda.maxReplicas }}
  triggers:
    # An entry is deleted once it is settled, so the stream's length is its lag plus the replays
    # under way. Redis's own `lag` leaves those out, and deletions can make it unknown.
    # With a consumerGroup, KEDA would ignore streamLength.
    - type: {{ if $keda.cluster }}redis-cluster-streams{{ else if $keda.sentinelMaster }}redis-sentinel-streams{{ else }}redis-streams{{ end }}
      metadata:
        {{- if $keda.cluster }}
        addresses: {{ $address | quote }}
        {{- else if $keda.sentinelMaster }}
        addresses: {{ $address | quote }}
        sentinelMaster: {{ $keda.sentinelMaster | quote }}
        {{- else }}
        address: {{ $address | quote }}
        {{- end }}
        stream: {{ printf "shadowlane:{%s}:backlog" (toString .Values.config.name) | quote }}
        streamLength: {{ $keda.requestsPerWorker | int | quote }}
        databaseIndex: {{ $keda.database | int | quote }}
        enableTLS: {{ $keda.tls | quote }}
      {{- if $keda.auth }}
      authenticationRef: {name: {{ $name }}}
---
apiVersion: keda.sh/v1alpha1
kind: TriggerAuthentication
metadata:
  name: {{ $name }}
  labels: {{- include "shadowlane.labels" . | nindent 4 }}
spec:
  secretTargetRef:
    {{- range $parameter, $key := $keda.auth }}
    - {parameter: {{ $parameter }}, name: {{ include "shadowlane.secret" $ | quote }}, key: {{ $key | quote }}}
    {{- end }}
      {{- end }}
{{- end }}
