{{- range $role := list "gateway" "hub" }}
{{- $service := (get $.Values $role).service }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ include "shadowlane.name" $ }}-{{ $role }}
  labels: {{- include "shadowlane.labels" $ | nindent 4 }}
    app.kubernetes.io/component: {{ $role }}
  {{- with $service.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ $service.type }}
  selector: {{- include "shadowlane.selector" $ | nindent 4 }}
    app.kubernetes.io/component: {{ $role }}
  ports:
    - {name: http-{{ $role }}, port: {{ $service.port }}, targetPort: http}
{{- end }}
---
# Apart from the gateway's own, which may be a load balancer: this port has no token.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "shadowlane.name" . }}-gateway-admin
  labels: {{- include "shadowlane.labels" . | nindent 4 }}
    app.kubernetes.io/component: gateway
spec:
  clusterIP: None
  selector: {{- include "shadowlane.selector" . | nindent 4 }}
    app.kubernetes.io/component: gateway
  ports:
    - {name: admin, port: 8081, targetPort: admin}
