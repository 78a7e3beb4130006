{{- $name := include "shadowlane.name" . }}
{{- $pod := .Values.pod }}
{{- range $role := list "gateway" "worker" "jobs" "hub" }}
{{- $own := get $.Values $role }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}-{{ $role }}
  labels: {{- include "shadowlane.labels" $ | nindent 4 }}
    app.kubernetes.io/component: {{ $role }}
spec:
  {{- if not (and (eq $role "worker") $.Values.keda.enabled) }}
  replicas: {{ $own.replicas }}
  {{- end }}
  strategy:
    rollingUpdate: {maxUnavailable: 0}
  selector:
    matchLabels: {{- include "shadowlane.selector" $ | nindent 6 }}
      app.kubernetes.io/component: {{ $role }}
  template:
    metadata:
      labels: {{- include "shadowlane.labels" $ | nindent 8 }}
        app.kubernetes.io/component: {{ $role }}
        {{- with $pod.labels }}{{ toYaml . | nindent 8 }}{{ end }}
      annotations:
        # Roles read their config once, so a change must restart them.
        checksum/config: {{ include (print $.Template.BasePath "/config.yaml") $ | sha256sum | quote }}
        {{- with $pod.annotations }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      serviceAccountName: {{ $name }}
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ $pod.terminationGracePeriodSeconds }}
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      {{- with $.Values.image.pullSecrets }}
      imagePullSecrets: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- range $key := list "nodeSelector" "tolerations" "affinity" }}
      {{- with get $pod $key }}
      {{ $key }}: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- end }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "shadowlane.selector" $ | nindent 14 }}
              app.kubernetes.io/component: {{ $role }}
      containers:
        - name: {{ $role }}
          image: "{{ $.Values.image.repository }}:{{ $.Values.image.tag | default $.Chart.AppVersion }}"
          imagePullPolicy: {{ $.Values.image.pullPolicy }}
          args: [{{ $role }}]
          workingDir: /etc/shadowlane
          envFrom:
            - secretRef: {name: {{ include "shadowlane.secret" $ | quote }}}
          env:
            - {name: SHADOWLANE_ALIVE_FILE, value: /tmp/alive}
            # By key, so that a pod does not start without it.
            - name: SHADOWLANE_TOKEN
              valueFrom:
                secretKeyRef: {name: {{ include "shadowlane.secret" $ | quote }}, key: SHADOWLANE_TOKEN}
            {{- with $pod.env }}{{ toYaml . | nindent 12 }}{{ end }}
          {{- include "shadowlane.probes" $role | nindent 10 }}
          resources: {{- toYaml $own.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/shadowlane, readOnly: true}
            - {name: tmp, mountPath: /tmp}
            {{- with $pod.volumeMounts }}{{ toYaml . | nindent 12 }}{{ end }}
      volumes:
        - name: config
          configMap: {name: {{ $name }}}
        - name: tmp
          emptyDir: {sizeLimit: 64Mi}
        {{- with $pod.volumes }}{{ toYaml . | nindent 8 }}{{ end }}
{{- end }}
{{- if gt (int .Values.gateway.replicas) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}-gateway
  labels: {{- include "shadowlane.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "shadowlane.selector" . | nindent 6 }}
      app.kubernetes.io/component: gateway
{{- end }}
