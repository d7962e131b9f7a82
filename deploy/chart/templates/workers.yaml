apiVersion: batch/v1
kind: Job
metadata:
  name: {{ .Release.Name | quote }}
  labels: {{- include "roundel.labels" . | nindent 4 }}
spec:
  completionMode: Indexed
  completions: {{ .Values.pods }}
  parallelism: {{ .Values.pods }}
  {{- if .Values.elastic.enabled }}
  {{- include "roundel.failurePolicy" . | nindent 2 }}
  # A pod exits with 0 only when training is over. Those that missed the news are then removed.
  successPolicy: {rules: [{succeededCount: 1}]}
  {{- else }}
  backoffLimit: 0
  {{- end }}
  template:
    metadata:
      labels:
        {{- include "roundel.labels" . | nindent 8 }}
        app.kubernetes.io/component: worker
    spec:
      {{- include "roundel.pod" . | nindent 6 }}
      subdomain: {{ .Release.Name | quote }}
      {{- range $field, $value := pick .Values "nodeSelector" "tolerations" "affinity" }}
      {{- with $value }}
      {{ $field }}: {{ toJson . }}
      {{- end }}
      {{- end }}
      containers:
        - name: worker
          {{- include "roundel.container" . | nindent 10 }}
          {{- $resources := deepCopy .Values.resources }}
          {{- with .Values.gpusPerPod }}
          {{- $resources = merge (dict "limits" (dict $.Values.gpuResource .)) $resources }}
          {{- end }}
          resources: {{ toJson $resources }}
          {{- with .Values.env }}
          env: {{ toJson . }}
          {{- end }}
          {{- if .Values.probes }}
          {{- include "roundel.probes" (list "roundel" "agent" "--check" "127.0.0.1" "--key" "/etc/roundel/key") | nindent 10 }}
          {{- end }}
          volumeMounts:
            - {name: key, mountPath: /etc/roundel, readOnly: true}
            - {name: tmp, mountPath: /tmp}
            {{- if .Values.sharedMemory }}
            - {name: shm, mountPath: /dev/shm}
            {{- end }}
            {{- range .Values.volumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        {{- include "roundel.keyVolume" . | nindent 8 }}
        - {name: tmp, emptyDir: {}}
        {{- with .Values.sharedMemory }}
        - {name: shm, emptyDir: {medium: Memory, sizeLimit: {{ quote . }}}}
        {{- end }}
        {{- range .Values.volumes }}
        - {{ toJson . }}
        {{- end }}
