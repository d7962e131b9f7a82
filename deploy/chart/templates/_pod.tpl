{{- define "roundel.labels" -}}
app.kubernetes.io/name: roundel
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/*
The labels by which the Service selects. Those of an uninstalled release's pods, which may take their grace period to
end, must differ. A chart that is rendered without a cluster could not keep a random label, and has none.
*/}}
{{- define "roundel.selector" -}}
{{- if not (hasKey . "installation") }}
{{- $services := lookup "v1" "Service" .Release.Namespace "" }}
{{- $_ := set . "installation" (empty $services | ternary "" (randAlphaNum 8)) }}
{{- range $services.items }}
{{- if eq .metadata.name $.Release.Name }}
{{- $_ := set $ "installation" (dig "spec" "selector" "roundel/installation" "" .) }}
{{- end }}
{{- end }}
{{- end }}
{{- include "roundel.labels" . }}
app.kubernetes.io/component: worker
{{- with .installation }}
roundel/installation: {{ quote . }}
{{- end }}
{{- end }}

{{/* A scalar as text. Helm reads every number as a float, and would print a large or small one with an exponent. */}}
{{- define "roundel.text" -}}
{{- if and (kindIs "float64" .) (ge (maxf . (mulf . -1)) 9007199254740992.0) }}
{{- fail (printf "YAML has rounded the number %v; put it in quotes" .) }}
{{- end }}
{{- kindIs "string" . | ternary . (toJson .) }}
{{- end }}

{{/* YAML would take this one character of JSON for the end of a line. */}}
{{- define "roundel.json" }}{{ toJson . | replace "\u0085" "\\u0085" }}{{ end }}

{{- define "roundel.port" }}{{ .Values.port | default 7117 }}{{ end }}

{{/* The line that every pod runs. An elastic job's must not depend on `pods`, since a Job's pods cannot change. */}}
{{- define "roundel.command" -}}
{{- if not .Values.command }}{{ fail "set `command` to what each worker runs, as in: --set 'command={python,train.py}'" }}{{ end }}
{{- $grace := max 1 (sub .Values.gracePeriodSeconds 5) }}
{{- $words := list "roundel" "pod" "--service" .Release.Name "--grace-period" $grace }}
{{- if .Values.elastic.enabled }}
{{- $words = concat $words (list "--min-np" .Values.elastic.minWorkers) }}
{{- with .Values.elastic.spares }}{{ $words = concat $words (list "--spares" .) }}{{ end }}
{{- if .Values.queue }}{{ $words = append $words "--queued" }}{{ end }}
{{- else }}
{{- range $name, $value := pick .Values.elastic "spares" "launcher" }}
{{- if $value }}{{ fail (printf "elastic.%s needs elastic.enabled=true" $name) }}{{ end }}
{{- end }}
{{- $words = concat $words (list "--pods" .Values.pods) }}
{{- end }}
{{- if ne (include "roundel.port" .) "7117" }}{{ $words = concat $words (list "--agent-port" .Values.port) }}{{ end }}
{{- with .Values.workersPerPod }}{{ $words = concat $words (list "--slots-per-host" .) }}{{ end }}
{{- with .Values.metricsPort }}{{ $words = concat $words (list "--metrics-port" (printf "0.0.0.0:%d" (int .))) }}{{ end }}
{{- range concat $words .Values.options (list "--") .Values.command }}
- {{ include "roundel.text" . | replace "$" "$$" | include "roundel.json" }}
{{- end }}
{{- end }}

{{/* The launcher's counterparts of the workers' values, as JSON. */}}
{{- define "roundel.launcherValues" -}}
{{- $values := pick .Values "labels" "annotations" "podLabels" "podAnnotations" "queue" "serviceAccountName" "priorityClassName" }}
{{- $_ := set $values "resources" .Values.elastic.launcherResources }}
{{- range $name, $value := .Values.elastic.launcher }}{{ $_ := set $values $name $value }}{{ end }}
{{- toJson $values }}
{{- end }}

{{/* Given the chart's labels as YAML, the user's, and the annotations. */}}
{{- define "roundel.metadata" -}}
{{- $own := index . 0 }}
labels:
  {{- $own | nindent 2 }}
  {{- range $name, $value := index . 1 }}
  {{- if hasKey (fromYaml $own) $name }}{{ fail (printf "the chart sets the label %s itself; leave it out" $name) }}{{ end }}
  {{ toJson $name }}: {{ include "roundel.text" $value | toJson }}
  {{- end }}
{{- with index . 2 }}
annotations:
  {{- range $name, $value := . }}
  {{ toJson $name }}: {{ include "roundel.text" $value | toJson }}
  {{- end }}
{{- end }}
{{- end }}

{{/* Given the chart's fields as YAML, the user's further ones, and that value's name. */}}
{{- define "roundel.extend" -}}
{{- $fields := index . 0 | fromYaml }}
{{- with $fields.Error }}{{ fail . }}{{ end }}
{{- $instead := dict
  "parallelism" "pods" "completions" "pods" "backoffLimit" "elastic.backoffLimit" "template" "extraPodSpec"
  "terminationGracePeriodSeconds" "gracePeriodSeconds" "securityContext" "podSecurityContext or securityContext"
  "containers" "extraContainerSpec, or extraPodSpec.initContainers for a sidecar" "args" "command" }}
{{- range list "serviceAccountName" "runtimeClassName" "priorityClassName" "schedulerName" "nodeSelector" "tolerations"
  "affinity" "hostNetwork" "imagePullSecrets" "volumes" "image" "imagePullPolicy" "command" "workingDir" "env" "envFrom"
  "resources" "volumeMounts" }}
{{- $_ := set $instead . . }}
{{- end }}
{{- range $field, $value := index . 1 }}
{{- with get $instead $field }}{{ fail (printf "%s.%s has a value of its own; use %s" (index $ 2) $field .) }}{{ end }}
{{- if has $field (list "completionMode" "podFailurePolicy" "successPolicy" "restartPolicy" "subdomain" "hostname" "name") }}
{{- fail (printf "%s.%s: the job depends on what the chart puts there; leave it out" (index $ 2) $field) }}
{{- end }}
{{- if eq $field "ports" }}{{ $value = concat ($fields.ports | default list) $value }}{{ end }}
{{- $_ := set $fields $field $value }}
{{- end }}
{{- /* As JSON, since Helm erases "<no value>" from what a template gives. */}}
{{- range $field, $value := $fields }}
{{ $field }}: {{ include "roundel.json" $value }}
{{- end }}
{{- end }}

{{/*
A Job of one container. Given the chart's `root`; the Job's `name`; the user's `values` for it; and as YAML its pods'
`labels`, and what is particular to its `job`, `pod` and `container`.
*/}}
{{- define "roundel.job" -}}
{{- $labels := include "roundel.labels" .root }}
{{- with .values.queue }}{{ $labels = printf "%s\nkueue.x-k8s.io/queue-name: %s" $labels (quote .) }}{{ end }}
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ .name | quote }}
  {{- include "roundel.metadata" (list $labels .values.labels .values.annotations) | indent 2 }}
spec:
  {{- include "roundel.extend" (list .job .values.extraJobSpec "extraJobSpec") | indent 2 }}
  template:
    metadata:
      {{- include "roundel.metadata" (list .labels .values.podLabels .values.podAnnotations) | indent 6 }}
    spec:
      {{- include "roundel.extend" (list (include "roundel.pod" .) .values.extraPodSpec "extraPodSpec") | indent 6 }}
      containers:
        - {{ include "roundel.extend" (list (include "roundel.container" .) .values.extraContainerSpec "extraContainerSpec") | indent 10 | trim }}
{{- end }}

{{- define "roundel.pod" -}}
{{- $all := .root.Values }}
{{ .pod }}
enableServiceLinks: false
terminationGracePeriodSeconds: {{ $all.gracePeriodSeconds | int }}
securityContext: {{ toJson $all.podSecurityContext }}
{{- with $all.imagePullSecrets }}
imagePullSecrets: {{ toJson . }}
{{- end }}
{{- range $field, $value := pick .values "serviceAccountName" "runtimeClassName" "priorityClassName" "schedulerName" "nodeSelector" "affinity" "hostNetwork" }}
{{- with $value }}
{{ $field }}: {{ toJson . }}
{{- end }}
{{- end }}
{{- if .values.hostNetwork }}
dnsPolicy: ClusterFirstWithHostNet
{{- end }}
{{- $tolerations := .values.tolerations | default list }}
{{- if and $all.elastic.enabled (hasKey $all.elastic "lostNodeSeconds") }}
{{- $named := list }}
{{- range $tolerations }}{{ if ne (get . "effect") "NoSchedule" }}{{ $named = append $named .key }}{{ end }}{{ end }}
{{- /* The first that matches a taint counts, and one without a key matches all. */}}
{{- range list "node.kubernetes.io/not-ready" "node.kubernetes.io/unreachable" }}
{{- if not (has . $named) }}
{{- $tolerations = prepend $tolerations (dict "key" . "operator" "Exists" "effect" "NoExecute" "tolerationSeconds" $all.elastic.lostNodeSeconds) }}
{{- end }}
{{- end }}
{{- end }}
{{- with $tolerations }}
tolerations: {{ toJson . }}
{{- end }}
{{- end }}

{{- define "roundel.container" -}}
{{- $all := .root.Values }}
{{ .container }}
image: {{ required "set `image` to one that is made FROM that of deploy/Dockerfile" $all.image | quote }}
imagePullPolicy: {{ $all.imagePullPolicy }}
securityContext: {{ toJson $all.securityContext }}
terminationMessagePolicy: FallbackToLogsOnError
resources: {{ toJson .values.resources }}
{{- end }}

{{/*
What the containers that run `roundel pod` share. Given the chart's `root`, the user's `values`, the chart's own `env`
and `ports`, and the command that is to `check` the container.
*/}}
{{- define "roundel.entrypoint" -}}
{{- $all := .root.Values }}
command: {{- include "roundel.command" .root }}
{{- with $all.workingDir }}
workingDir: {{ toJson . }}
{{- end }}
{{- with concat .env (.values.env | default list) }}
env: {{ toJson . }}
{{- end }}
{{- with .values.envFrom }}
envFrom: {{ toJson . }}
{{- end }}
{{- $ports := .ports }}
{{- with $all.metricsPort }}{{ $ports = append $ports (dict "name" "metrics" "containerPort" .) }}{{ end }}
{{- with $ports }}
ports: {{ toJson . }}
{{- end }}
{{- if $all.probes }}
startupProbe:
  exec: {command: {{ toJson .check }}}
  periodSeconds: 2
  timeoutSeconds: 15
  failureThreshold: 60
livenessProbe:
  exec: {command: {{ toJson .check }}}
  periodSeconds: 30
  timeoutSeconds: 15
  failureThreshold: 4
{{- end }}
{{- end }}

{{- define "roundel.keyVolume" -}}
- name: key
  secret: {secretName: {{ .Values.keySecret | default (printf "%s-key" .Release.Name) | quote }}, defaultMode: 0440}
{{- end }}

{{/*
How an elastic job's pods end: docs/kubernetes.md has the table. Given the chart's root and the container's name, so
that a sidecar's status decides nothing. 137 counts, since a kill for memory gives it too.
*/}}
{{- define "roundel.failurePolicy" -}}
{{- $container := index . 1 -}}
backoffLimit: {{ (index . 0).Values.elastic.backoffLimit | int }}
podFailurePolicy:
  rules:
    - {action: Ignore, onPodConditions: [{type: DisruptionTarget, status: "True"}]}
    - {action: Ignore, onExitCodes: {containerName: {{ $container }}, operator: In, values: [75]}}
    - {action: Count, onExitCodes: {containerName: {{ $container }}, operator: In, values: {{ untilStep 125 256 1 | toJson }}}}
    - {action: FailJob, onExitCodes: {containerName: {{ $container }}, operator: NotIn, values: [75]}}
{{- end }}
