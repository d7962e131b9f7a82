{{- if not .Values.keySecret }}
{{- $name := printf "%s-key" .Release.Name }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name | quote }}
  labels: {{- include "roundel.labels" . | nindent 4 }}
data:
  {{- /* An upgrade keeps the key that the running pods have. */}}
  {{- with lookup "v1" "Secret" .Release.Namespace $name }}
  key: {{ .data.key }}
  {{- else }}
  {{- $pair := genSelfSignedCert "roundel" nil (list "roundel") 36500 }}
  key: {{ print $pair.Cert $pair.Key | b64enc }}
  {{- end }}
{{- end }}
