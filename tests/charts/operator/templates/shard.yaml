{{- if .Values.testShard }}
apiVersion: kai.scheduler/v1
kind: SchedulingShard
metadata:
  name: default
  annotations: {helm.sh/resource-policy: keep}
spec: {edition: {{ .Values.testEdition | quote }}}
{{- end }}
