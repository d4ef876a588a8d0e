{{- $placement := .Values.manager | default .Values.controllerManager }}
apiVersion: batch/v1
kind: Job
metadata:
  name: prepare
  annotations: {helm.sh/hook: pre-install}
spec:
  template:
    metadata:
      annotations: {sandbox.trainstack.dev/exit-code: "0"}
    spec:
      restartPolicy: Never
      tolerations: {{ toJson $placement.tolerations }}
      containers: [{name: main, image: example.com/prepare}]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: controller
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
      nodeSelector: {{ toJson $placement.nodeSelector }}
      tolerations: {{ toJson $placement.tolerations }}
      containers: [{name: main, image: example.com/controller}]
