{{- /*
A Job with a podFailurePolicy replaces a pod only once its kubelet has reported its end, which that of a lost node never
does. This Job removes such pods. It has no such policy, so its own pod is replaced as soon as that is evicted.
*/}}
{{- if and .Values.elastic.enabled .Values.elastic.replaceLostPods }}
{{- $name := print .Release.Name "-pod-gc" }}
{{- $jobs := list .Release.Name (print .Release.Name "-launcher") }}
{{- $values := omit (include "roundel.launcherValues" . | fromJson) "extraContainerSpec" "extraPodSpec" "extraJobSpec" }}
{{- $_ := set $values "serviceAccountName" $name }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  labels: {{- include "roundel.labels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  labels: {{- include "roundel.labels" . | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [list, patch, delete]}
  - {apiGroups: [batch], resources: [jobs], resourceNames: {{ toJson $jobs }}, verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}
  labels: {{- include "roundel.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects: [{kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace | quote }}}]
---
{{- include "roundel.job" (dict "root" . "name" $name "values" $values
  "labels" (print (include "roundel.labels" .) "\napp.kubernetes.io/component: pod-gc")
  "job" "backoffLimit: 999999"
  "pod" "restartPolicy: OnFailure\nautomountServiceAccountToken: true"
  "container" (print "name: pod-gc\ncommand: " (concat (list "roundel" "pod-gc") $jobs | toJson))) }}
{{- end }}
