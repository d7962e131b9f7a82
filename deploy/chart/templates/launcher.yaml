{{- define "roundel.launcher.pod" -}}
restartPolicy: Never
automountServiceAccountToken: false
volumes:
  {{- include "roundel.keyVolume" . | nindent 2 }}
  {{- range .Values.elastic.launcherHasVolumes | ternary .Values.volumes list }}
  - {{ toJson . }}
  {{- end }}
{{- end }}

{{- define "roundel.launcher.container" -}}
{{- $values := include "roundel.launcherValues" . | fromJson }}
{{- $env := list (dict "name" "ROUNDEL_POD_ROLE" "value" "launcher") }}
name: launcher
{{- include "roundel.entrypoint" (dict "root" . "values" $values "env" $env "ports" list "check" (list "roundel" "status")) }}
volumeMounts:
  - {name: key, mountPath: /etc/roundel, readOnly: true}
  {{- range .Values.elastic.launcherHasVolumes | ternary .Values.volumeMounts list }}
  - {{ toJson . }}
  {{- end }}
{{- end }}

{{- if .Values.elastic.enabled }}
{{- include "roundel.job" (dict "root" . "name" (print .Release.Name "-launcher")
  "values" (include "roundel.launcherValues" . | fromJson)
  "labels" (print (include "roundel.labels" .) "\napp.kubernetes.io/component: launcher")
  "job" (include "roundel.failurePolicy" (list . "launcher"))
  "pod" (include "roundel.launcher.pod" .)
  "container" (include "roundel.launcher.container" .)) }}
{{- end }}
