{{- $name := include "shadowlane.name" . }}
{{- $policy := .Values.networkPolicy }}
{{- range $side, $agent := .Values.shadows }}
{{- $defaults := dict "limits" (dict "memory" (dig "resources" "requests" "memory" "2Gi" $agent)) }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}-{{ $side }}
  labels: {{- include "shadowlane.labels" $ | nindent 4 }}
    app.kubernetes.io/component: {{ $side }}
spec:
  replicas: {{ $agent.replicas | default 1 }}
  # Replays must never meet two versions behind one Service.
  strategy: {type: Recreate}
  selector:
    matchLabels: {{- include "shadowlane.selector" $ | nindent 6 }}
      app.kubernetes.io/component: {{ $side }}
  template:
    metadata:
      labels: {{- include "shadowlane.labels" $ | nindent 8 }}
        app.kubernetes.io/component: {{ $side }}
        {{- $policy.podLabels | default (dict "shadowlane/shadow" (toString $.Values.config.name)) | toYaml | nindent 8 }}
    spec:
      serviceAccountName: {{ $name }}-shadow
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        # By number, or an image that names its user, or names none, would not start.
        runAsUser: {{ $agent.runAsUser | default 10001 | int64 }}
        seccompProfile: {type: RuntimeDefault}
      {{- with $.Values.image.pullSecrets }}
      imagePullSecrets: {{- toYaml . | nindent 8 }}
      {{- end }}
      containers:
        - name: agent
          image: {{ $agent.image | quote }}
          # This is `shadowlane shadow`, in an image that need only have dryrun.
          command:
            - python
            - -m
            - dryrun.wall
            {{- range ($.Values.config.wall | default dict).allow }}
            - {{ printf "--allow=%s" . | quote }}
            {{- end }}
            - "--"
          args:
            {{- range $agent.command }}
            - {{ toString . | replace "{port}" "8000" | quote }}
            {{- end }}
          {{- with $agent.envFrom }}
          envFrom: {{- toYaml . | nindent 12 }}
          {{- end }}
          env:
            - {name: PORT, value: "8000"}
            - {name: SHADOWLANE_VERSION, value: {{ $agent.version | quote }}}
            - name: SHADOWLANE_TOKEN
              valueFrom:
                secretKeyRef: {name: {{ include "shadowlane.secret" $ | quote }}, key: SHADOWLANE_TOKEN}
            {{- with $agent.env }}{{ toYaml . | nindent 12 }}{{ end }}
          ports:
            - {name: http, containerPort: 8000}
          readinessProbe:
            tcpSocket: {port: http}
          resources: {{- mergeOverwrite $defaults ($agent.resources | default dict) | toYaml | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: tmp, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}-{{ $side }}
  labels: {{- include "shadowlane.labels" $ | nindent 4 }}
    app.kubernetes.io/component: {{ $side }}
spec:
  selector: {{- include "shadowlane.selector" $ | nindent 4 }}
    app.kubernetes.io/component: {{ $side }}
  ports:
    - {name: http-agent, port: 8000, targetPort: http}
{{- end }}
