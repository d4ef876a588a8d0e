- type: aws:ec2/launchTemplate:LaunchTemplate
  name: p-h100
  parent: trainstack:index:TrainingPlatform::p
- type: aws:ec2/placementGroup:PlacementGroup
  name: p-h100
  parent: trainstack:index:TrainingPlatform::p
- type: aws:eks/nodeGroup:NodeGroup
  name: p-h100
  parent: trainstack:index:TrainingPlatform::p
  hooks:
    before_update:
    - p-guard-nodes
    before_delete:
    - p-guard-nodes
  deleteBeforeReplace: true
- type: kubernetes:core/v1:ConfigMap
  name: p/research/trainstack-runs-885e5015e6
  parent: trainstack:index:TrainingPlatform::p
  hooks:
    before_delete:
    - p-guard
    on_error:
    - p-retry
  deleteBeforeReplace: true
- type: kubernetes:core/v1:Namespace
  name: p/research
  parent: trainstack:index:TrainingPlatform::p
  hooks:
    before_delete:
    - p-guard
    after_delete:
    - p-sweep
    on_error:
    - p-retry
  deleteBeforeReplace: true
  retainOnDelete: true
- type: kubernetes:core/v1:PersistentVolumeClaim
  name: p/research/sft-workspace
  parent: trainstack:index:TrainingPlatform::p
  hooks:
    on_error:
    - p-retry
  deleteBeforeReplace: true
  retainOnDelete: true
- type: kubernetes:core/v1:Secret
  name: p/research/sft-job-secrets
  parent: trainstack:index:TrainingPlatform::p
  hooks:
    before_delete:
    - p-guard
    on_error:
    - p-retry
  deleteBeforeReplace: true
- type: kubernetes:core/v1:Secret
  name: p/research/torch-runtime-secrets
  parent: trainstack:index:TrainingPlatform::p
  hooks:
    before_delete:
    - p-guard
    on_error:
    - p-retry
  deleteBeforeReplace: true
- type: kubernetes:helm.sh/v3:Release
  name: p-efa-device-plugin
  parent: trainstack:index:TrainingPlatform::p
  hooks:
    before_create:
    - p-recover-install
    before_update:
    - p-efa-device-plugin-upgrade
    - p-recover-upgrade
    before_delete:
    - p-guard-operator
    on_error:
    - p-operator-retry
  deleteBeforeReplace: true
- type: kubernetes:helm.sh/v3:Release
  name: p-nvidia-device-plugin
  parent: trainstack:index:TrainingPlatform::p
  hooks:
    before_create:
    - p-recover-install
    before_update:
    - p-nvidia-device-plugin-upgrade
    - p-recover-upgrade
    before_delete:
    - p-guard-operator
    on_error:
    - p-operator-retry
  deleteBeforeReplace: true
- type: kubernetes:helm.sh/v3:Release
  name: p-trainer
  parent: trainstack:index:TrainingPlatform::p
  hooks:
    before_create:
    - p-recover-install
    before_update:
    - p-trainer-upgrade
    - p-recover-upgrade
    before_delete:
    - p-guard-operator
    on_error:
    - p-operator-retry
  deleteBeforeReplace: true
- type: kubernetes:helm.sh/v3:Release
  name: p-volcano
  parent: trainstack:index:TrainingPlatform::p
  hooks:
    before_create:
    - p-recover-install
    before_update:
    - p-volcano-upgrade
    - p-recover-upgrade
    before_delete:
    - p-guard-operator
    on_error:
    - p-operator-retry
  deleteBeforeReplace: true
- type: kubernetes:rbac.authorization.k8s.io/v1:ClusterRole
  name: p-trainer
  parent: trainstack:index:TrainingPlatform::p
  hooks:
    before_delete:
    - p-guard-operator
- type: kubernetes:rbac.authorization.k8s.io/v1:ClusterRole
  name: p/trainstack-research
  parent: trainstack:index:TrainingPlatform::p
  hooks:
    before_delete:
    - p-guard
    on_error:
    - p-retry
  deleteBeforeReplace: true
- type: kubernetes:rbac.authorization.k8s.io/v1:ClusterRoleBinding
  name: p-trainer
  parent: trainstack:index:TrainingPlatform::p
  hooks:
    before_delete:
    - p-guard-operator
- type: kubernetes:rbac.authorization.k8s.io/v1:ClusterRoleBinding
  name: p/trainstack-research
  parent: trainstack:index:TrainingPlatform::p
  hooks:
    before_delete:
    - p-guard
    on_error:
    - p-retry
  deleteBeforeReplace: true
- type: kubernetes:rbac.authorization.k8s.io/v1:Role
  name: p/research/trainstack-research
  parent: trainstack:index:TrainingPlatform::p
  hooks:
    before_delete:
    - p-guard
    on_error:
    - p-retry
  deleteBeforeReplace: true
- type: kubernetes:rbac.authorization.k8s.io/v1:RoleBinding
  name: p/research/trainstack-research
  parent: trainstack:index:TrainingPlatform::p
  hooks:
    before_delete:
    - p-guard
    on_error:
    - p-retry
  deleteBeforeReplace: true
- type: kubernetes:scheduling.k8s.io/v1:PriorityClass
  name: p/urgent
  parent: trainstack:index:TrainingPlatform::p
  hooks:
    before_delete:
    - p-guard
    on_error:
    - p-retry
  replaceOnChanges:
  - value
  deleteBeforeReplace: true
- type: kubernetes:scheduling.volcano.sh/v1beta1:PodGroup
  name: p/research/sft
  parent: trainstack:index:TrainingPlatform::p
  hooks:
    before_delete:
    - p-guard
    on_error:
    - p-retry
  replaceOnChanges:
  - metadata.annotations["trainstack.dev/revision"]
  deleteBeforeReplace: true
- type: kubernetes:scheduling.volcano.sh/v1beta1:Queue
  name: p/research
  parent: trainstack:index:TrainingPlatform::p
  hooks:
    before_delete:
    - p-guard
    on_error:
    - p-retry
  deleteBeforeReplace: true
- type: kubernetes:scheduling.volcano.sh/v1beta1:Queue
  name: p/research-h100
  parent: trainstack:index:TrainingPlatform::p
  hooks:
    before_delete:
    - p-guard
    on_error:
    - p-retry
  deleteBeforeReplace: true
- type: kubernetes:trainer.kubeflow.org/v1alpha1:ClusterTrainingRuntime
  name: p/torch
  parent: trainstack:index:TrainingPlatform::p
  hooks:
    before_delete:
    - p-guard
    on_error:
    - p-retry
  replaceOnChanges:
  - spec.template.spec.network
  - spec.template.spec.successPolicy
  - spec.template.spec.failurePolicy
  - spec.template.spec.startupPolicy
  - spec.template.spec.volumeClaimPolicies
  - spec.template.spec.replicatedJobs[*].dependsOn
  deleteBeforeReplace: true
- type: kubernetes:trainer.kubeflow.org/v1alpha1:TrainJob
  name: p/research/sft
  parent: trainstack:index:TrainingPlatform::p
  hooks:
    before_create:
    - p-prepare-claims
    after_create:
    - p-record
    before_update:
    - p-switch
    before_delete:
    - p-guard
    on_error:
    - p-retry
  replaceOnChanges:
  - metadata.annotations["trainstack.dev/revision"]
  deleteBeforeReplace: true
- type: kubernetes:trainer.kubeflow.org/v1alpha1:TrainingRuntime
  name: p/research/torch
  parent: trainstack:index:TrainingPlatform::p
  hooks:
    before_delete:
    - p-guard
    on_error:
    - p-retry
  replaceOnChanges:
  - spec.template.spec.network
  - spec.template.spec.successPolicy
  - spec.template.spec.failurePolicy
  - spec.template.spec.startupPolicy
  - spec.template.spec.volumeClaimPolicies
  - spec.template.spec.replicatedJobs[*].dependsOn
  deleteBeforeReplace: true
- type: kubernetes:trainer.kubeflow.org/v1alpha1:TrainingRuntime
  name: p/research/torch-eb75525f1d
  parent: trainstack:index:TrainingPlatform::p
  hooks:
    before_delete:
    - p-guard
    on_error:
    - p-retry
  replaceOnChanges:
  - spec
  deleteBeforeReplace: true
- type: pulumi:index:Stash
  name: p-cluster
  parent: trainstack:index:TrainingPlatform::p
- type: pulumi:index:Stash
  name: p-record
  parent: trainstack:index:TrainingPlatform::p
  hooks:
    before_create:
    - p-begin-record
- type: pulumi:index:Stash
  name: p-removed-jobs
  parent: trainstack:index:TrainingPlatform::p
  hooks:
    before_create:
    - p-remove-leftovers
    before_update:
    - p-remove-leftovers
- type: pulumi:index:Stash
  name: p/research/sft/wait
  parent: trainstack:index:TrainingPlatform::p
- type: pulumi:providers:kubernetes
  name: p
  parent: trainstack:index:TrainingPlatform::p
- type: trainstack:index:TrainingPlatform
  name: p
