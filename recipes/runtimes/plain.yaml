# Pods with no launcher and no injected variables.
anyImage: true
stockImage: {arm: true, cuda: false}
spec:
  mlPolicy: {}
  template:
    spec:
      replicatedJobs:
        - name: node
          template:
            metadata:
              labels: {trainer.kubeflow.org/trainjob-ancestor-step: trainer}
            spec:
              template:
                spec:
                  containers:
                    - name: node
                      image: python:3.12-slim
