{{- define "roundel.labels" -}}
app.kubernetes.io/name: roundel
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* The line that every pod runs. An elastic job's must not depend on `pods`, since a Job's pods cannot change. */}}
{{- define "roundel.command" -}}
{{- if not .Values.command }}{{ fail "set `command` to what each worker runs, as in: --set 'command={python,train.py}'" }}{{ end }}
{{- $grace := max 1 (sub .Values.gracePeriodSeconds 5) }}
{{- $words := list "roundel" "pod" "--service" .Release.Name "--grace-period" $grace }}
{{- if .Values.elastic.enabled }}
{{- $words = concat $words (list "--min-np" .Values.elastic.minWorkers) }}
{{- with .Values.elastic.spares }}{{ $words = concat $words (list "--spares" .) }}{{ end }}
{{- else }}
{{- if .Values.elastic.spares }}{{ fail "elastic.spares needs elastic.enabled=true" }}{{ end }}
{{- $words = concat $words (list "--pods" .Values.pods) }}
{{- end }}
{{- with .Values.workersPerPod }}{{ $words = concat $words (list "--slots-per-host" .) }}{{ end }}
{{- with .Values.metricsPort }}{{ $words = concat $words (list "--metrics-port" (printf "0.0.0.0:%d" (int .))) }}{{ end }}
{{- range concat $words .Values.options (list "--") .Values.command }}
{{- /* Helm reads every number as a float, and would print a large one with an exponent. */}}
- {{ kindIs "string" . | ternary . (int64 .) | toString | replace "$" "$$" | toJson }}
{{- end }}
{{- end }}

{{/* What the specs of both kinds of pod share. */}}
{{- define "roundel.pod" -}}
restartPolicy: Never
automountServiceAccountToken: false
enableServiceLinks: false
terminationGracePeriodSeconds: {{ .Values.gracePeriodSeconds }}
securityContext: {{ toJson .Values.podSecurityContext }}
{{- with .Values.imagePullSecrets }}
imagePullSecrets: {{ toJson . }}
{{- end }}
{{- end }}

{{- define "roundel.container" -}}
image: {{ required "set `image` to one that is made FROM that of deploy/Dockerfile" .Values.image | quote }}
imagePullPolicy: {{ .Values.imagePullPolicy }}
command: {{- include "roundel.command" . }}
{{- with .Values.workingDir }}
workingDir: {{ toJson . }}
{{- end }}
securityContext: {{ toJson .Values.securityContext }}
terminationMessagePolicy: FallbackToLogsOnError
{{- with .Values.metricsPort }}
ports: [{name: metrics, containerPort: {{ . }}}]
{{- end }}
{{- end }}

{{- define "roundel.keyVolume" -}}
- name: key
  secret: {secretName: {{ .Values.keySecret | default (printf "%s-key" .Release.Name) | quote }}, defaultMode: 0440}
{{- end }}

{{/* Given the command that checks. */}}
{{- define "roundel.probes" -}}
startupProbe:
  exec: {command: {{ toJson . }}}
  periodSeconds: 2
  timeoutSeconds: 15
  failureThreshold: 60
livenessProbe:
  exec: {command: {{ toJson . }}}
  periodSeconds: 30
  timeoutSeconds: 15
  failureThreshold: 4
{{- end }}

{{/* How an elastic job's pods end: docs/kubernetes.md has the table. */}}
{{- define "roundel.failurePolicy" -}}
backoffLimit: {{ .Values.elastic.backoffLimit }}
podFailurePolicy:
  rules:
    - {action: Ignore, onPodConditions: [{type: DisruptionTarget, status: "True"}]}
    - {action: Ignore, onExitCodes: {operator: In, values: [75, 137]}}
    - {action: Count, onExitCodes: {operator: In, values: {{ untilStep 125 256 1 | toJson }}}}
    - {action: FailJob, onExitCodes: {operator: NotIn, values: [75]}}
{{- end }}
