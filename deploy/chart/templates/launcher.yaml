{{- if .Values.elastic.enabled }}
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ .Release.Name }}-launcher
  labels: {{- include "roundel.labels" . | nindent 4 }}
spec:
  {{- include "roundel.failurePolicy" . | nindent 2 }}
  template:
    metadata:
      labels:
        {{- include "roundel.labels" . | nindent 8 }}
        app.kubernetes.io/component: launcher
    spec:
      {{- include "roundel.pod" . | nindent 6 }}
      containers:
        - name: launcher
          {{- include "roundel.container" . | nindent 10 }}
          resources: {{ toJson .Values.elastic.launcherResources }}
          env: [{name: ROUNDEL_POD_ROLE, value: launcher}]
          {{- if .Values.probes }}
          {{- include "roundel.probes" (list "roundel" "status") | nindent 10 }}
          {{- end }}
          {{- $extra := .Values.elastic.launcherHasVolumes | ternary .Values dict }}
          volumeMounts:
            - {name: key, mountPath: /etc/roundel, readOnly: true}
            {{- range $extra.volumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        {{- include "roundel.keyVolume" . | nindent 8 }}
        {{- range $extra.volumes }}
        - {{ toJson . }}
        {{- end }}
{{- end }}
