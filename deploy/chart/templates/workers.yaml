{{- define "roundel.workers.job" -}}
completionMode: Indexed
completions: {{ .Values.pods }}
parallelism: {{ .Values.pods }}
{{- if .Values.elastic.enabled }}
{{ include "roundel.failurePolicy" (list . "worker") }}
# A pod exits with 0 only when training is over. Those that missed the news are then removed.
successPolicy: {rules: [{succeededCount: 1}]}
{{- else }}
backoffLimit: 0
{{- end }}
{{- end }}

{{- define "roundel.workers.pod" -}}
restartPolicy: Never
automountServiceAccountToken: false
subdomain: {{ .Release.Name | quote }}
volumes:
  {{- include "roundel.keyVolume" . | nindent 2 }}
  - {name: tmp, emptyDir: {}}
  {{- with .Values.sharedMemory }}
  - {name: shm, emptyDir: {medium: Memory, sizeLimit: {{ quote . }}}}
  {{- end }}
  {{- if .Values.writableHome }}
  - {name: writable-home, emptyDir: {}}
  {{- end }}
  {{- range .Values.volumes }}
  - {{ toJson . }}
  {{- end }}
{{- end }}

{{- define "roundel.workers.container" -}}
{{- $port := include "roundel.port" . }}
{{- $env := list }}
{{- $ports := list }}
{{- if .Values.writableHome }}{{ $env = append $env (dict "name" "HOME" "value" "/var/home") }}{{ end }}
{{- if .Values.elastic.enabled }}
{{- /* The kill at the end of the grace period would count as a failure. */}}
{{- $env = append $env (dict "name" "ROUNDEL_DRAIN_TIMEOUT" "value" (max 1 (sub .Values.gracePeriodSeconds 3) | toString)) }}
{{- end }}
{{- if .Values.hostNetwork }}
{{- /* The host name is the node's. The scheduler gives no node two pods that declare one port. */}}
{{- $index := dict "fieldPath" "metadata.annotations['batch.kubernetes.io/job-completion-index']" }}
{{- $env = append $env (dict "name" "JOB_COMPLETION_INDEX" "valueFrom" (dict "fieldRef" $index)) }}
{{- $env = append $env (dict "name" "ROUNDEL_POD_NAME" "value" (print .Release.Name "-$(JOB_COMPLETION_INDEX)")) }}
{{- $ports = list (dict "name" "roundel" "containerPort" (int $port) "hostPort" (int $port)) }}
{{- end }}
{{- $check := list "roundel" "agent" "--check" (print "127.0.0.1:" $port) "--key" "/etc/roundel/key" }}
name: worker
{{- include "roundel.entrypoint" (dict "root" . "values" .Values "env" $env "ports" $ports "check" $check) }}
volumeMounts:
  - {name: key, mountPath: /etc/roundel, readOnly: true}
  - {name: tmp, mountPath: /tmp}
  {{- if .Values.sharedMemory }}
  - {name: shm, mountPath: /dev/shm}
  {{- end }}
  {{- if .Values.writableHome }}
  - {name: writable-home, mountPath: /var/home}
  {{- end }}
  {{- range .Values.volumeMounts }}
  - {{ toJson . }}
  {{- end }}
{{- end }}

{{- $values := omit .Values "resources" }}
{{- $_ := set $values "resources" (deepCopy .Values.resources) }}
{{- with .Values.gpusPerPod }}
{{- $_ := set $values "resources" (merge (dict "limits" (dict $.Values.gpuResource .)) $values.resources) }}
{{- end }}
{{- include "roundel.job" (dict "root" . "name" .Release.Name "values" $values
  "labels" (include "roundel.selector" .)
  "job" (include "roundel.workers.job" .)
  "pod" (include "roundel.workers.pod" .)
  "container" (include "roundel.workers.container" .)) }}
