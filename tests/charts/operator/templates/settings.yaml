apiVersion: v1
kind: Secret
metadata:
  name: certificate
data: {tls.crt: "", tls.key: ""}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: settings
data: {edition: {{ .Values.testEdition | default "first" | quote }}}
