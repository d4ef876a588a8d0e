{{- $placement := .Values.manager | default .Values.controllerManager | default dict }}
apiVersion: batch/v1
kind: Job
metadata:
  name: prepare
  annotations: {helm.sh/hook: "pre-install,pre-upgrade"}
spec:
  template:
    metadata:
      annotations: {sandbox.trainstack.dev/exit-code: "0"}
    spec:
      restartPolicy: Never
      priorityClassName: {{ toJson .Values.testPriorityClass }}
      # Holds the hook, and with it Helm, until a node has this label.
      nodeSelector: {{ toJson .Values.testHookSelector }}
      tolerations: {{ toJson $placement.tolerations }}
      containers: [{name: main, image: example.com/prepare}]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: controller
  labels:
    edition: {{ .Values.testEdition | default "first" | quote }}
    app: {{ .Release.Name }}-scheduler
spec:
  replicas: 1
  # Helm counts a rolling update's unavailable allowance as ready.
  strategy: {type: Recreate}
  selector:
    matchLabels: {app: controller}
  template:
    metadata:
      labels: {app: controller}
    spec:
      priorityClassName: {{ toJson .Values.testPriorityClass }}
      nodeSelector: {{ toJson $placement.nodeSelector }}
      tolerations: {{ toJson $placement.tolerations }}
      containers: [{name: main, image: example.com/controller}]
      volumes: [{name: settings, configMap: {name: settings}}]
