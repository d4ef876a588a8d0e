# XGBoost, one worker per GPU. A wrapper starts them, as Trainer only counts them.
stockImage: {arm: true, cuda: true}
spec:
  mlPolicy: {xgboost: {}}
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
                      image: ghcr.io/kubeflow/trainer/xgboost-runtime:v$VERSION
