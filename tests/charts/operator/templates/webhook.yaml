{{- with .Values.testWebhook }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: {{ $.Release.Name }}-test
webhooks:
  - name: jobs.example.com
    clientConfig: {{ toJson . }}
    rules:
      - {apiGroups: [batch], apiVersions: [v1], operations: [CREATE], resources: [jobs]}
    failurePolicy: Fail
    sideEffects: None
    admissionReviewVersions: [v1]
{{- end }}
