apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ .Release.Name }}-whole
aggregationRule:
  clusterRoleSelectors:
    - matchLabels: {example.com/part-of: {{ .Release.Name }}}
{{- /* The deletion of each part has Kubernetes write the whole again. */}}
{{- range $part := until 12 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $.Release.Name }}-part-{{ $part }}
  labels: {example.com/part-of: {{ $.Release.Name }}}
rules: [{apiGroups: [example.com], resources: [parts{{ $part }}], verbs: [get]}]
{{- end }}
