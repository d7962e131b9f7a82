{{- if not (regexMatch "^[a-z][-a-z0-9]{0,49}$" .Release.Name) }}
{{- fail "the release's name becomes part of host names; use up to 50 lower-case letters, digits and '-', and begin with a letter" }}
{{- end }}
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name | quote }}
  labels: {{- include "roundel.labels" . | nindent 4 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  ports: [{name: roundel, port: {{ include "roundel.port" . }}}]
  selector: {{- include "roundel.selector" . | nindent 4 }}
