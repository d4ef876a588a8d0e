- type: kubernetes:admissionregistration.k8s.io/v1:ValidatingAdmissionPolicy
  name: main/trainstack-runtime-torch-distributed
  parent: trainstack:index:TrainingRuntime::torch-distributed
  hooks:
    before_delete:
    - main-guard
    on_error:
    - main-retry
  deleteBeforeReplace: true
- type: kubernetes:admissionregistration.k8s.io/v1:ValidatingAdmissionPolicy
  name: main/trainstack-team-research
  parent: trainstack:index:Team::research
  hooks:
    before_delete:
    - main-guard
    on_error:
    - main-retry
  deleteBeforeReplace: true
- type: kubernetes:admissionregistration.k8s.io/v1:ValidatingAdmissionPolicyBinding
  name: main/trainstack-runtime-torch-distributed
  parent: trainstack:index:TrainingRuntime::torch-distributed
  hooks:
    before_delete:
    - main-guard
    on_error:
    - main-retry
  deleteBeforeReplace: true
- type: kubernetes:admissionregistration.k8s.io/v1:ValidatingAdmissionPolicyBinding
  name: main/trainstack-team-research
  parent: trainstack:index:Team::research
  hooks:
    before_delete:
    - main-guard
    on_error:
    - main-retry
  deleteBeforeReplace: true
- type: kubernetes:core/v1:ConfigMap
  name: main/research/trainstack-runs-603cd7e782
  parent: trainstack:index:Scheduler::main
  hooks:
    before_delete:
    - main-guard
    on_error:
    - main-retry
  deleteBeforeReplace: true
- type: kubernetes:core/v1:Namespace
  name: main/research
  parent: trainstack:index:Team::research
  hooks:
    before_delete:
    - main-guard
    after_delete:
    - main-sweep
    on_error:
    - main-retry
  deleteBeforeReplace: true
  retainOnDelete: true
- type: kubernetes:helm.sh/v3:Release
  name: main-kueue
  parent: trainstack:index:Scheduler::main
  hooks:
    before_create:
    - main-recover-install
    before_update:
    - main-kueue-upgrade
    - main-recover-upgrade
    before_delete:
    - main-guard-operator
    on_error:
    - main-operator-retry
  deleteBeforeReplace: true
- type: kubernetes:helm.sh/v3:Release
  name: main-trainer
  parent: trainstack:index:Scheduler::main
  hooks:
    before_create:
    - main-recover-install
    before_update:
    - main-trainer-upgrade
    - main-recover-upgrade
    before_delete:
    - main-guard-operator
    on_error:
    - main-operator-retry
  deleteBeforeReplace: true
- type: kubernetes:kueue.x-k8s.io/v1beta2:ClusterQueue
  name: main/research
  parent: trainstack:index:Scheduler::main
  hooks:
    before_delete:
    - main-guard
    on_error:
    - main-retry
  deleteBeforeReplace: true
- type: kubernetes:kueue.x-k8s.io/v1beta2:Cohort
  name: main/trainstack
  parent: trainstack:index:Scheduler::main
  hooks:
    before_delete:
    - main-guard
    on_error:
    - main-retry
  deleteBeforeReplace: true
- type: kubernetes:kueue.x-k8s.io/v1beta2:LocalQueue
  name: main/research/default
  parent: trainstack:index:Scheduler::main
  hooks:
    before_delete:
    - main-guard
    on_error:
    - main-retry
  replaceOnChanges:
  - spec.clusterQueue
  deleteBeforeReplace: true
- type: kubernetes:kueue.x-k8s.io/v1beta2:LocalQueue
  name: main/research/research
  parent: trainstack:index:Scheduler::main
  hooks:
    before_delete:
    - main-guard
    on_error:
    - main-retry
  replaceOnChanges:
  - spec.clusterQueue
  deleteBeforeReplace: true
- type: kubernetes:kueue.x-k8s.io/v1beta2:ResourceFlavor
  name: main/h100
  parent: trainstack:index:Scheduler::main
  hooks:
    before_delete:
    - main-guard
    on_error:
    - main-retry
  deleteBeforeReplace: true
- type: kubernetes:kueue.x-k8s.io/v1beta2:ResourceFlavor
  name: main/system
  parent: trainstack:index:Scheduler::main
  hooks:
    before_delete:
    - main-guard
    on_error:
    - main-retry
  deleteBeforeReplace: true
- type: kubernetes:rbac.authorization.k8s.io/v1:ClusterRole
  name: main-trainer
  parent: trainstack:index:Scheduler::main
  hooks:
    before_delete:
    - main-guard-operator
- type: kubernetes:rbac.authorization.k8s.io/v1:ClusterRoleBinding
  name: main-trainer
  parent: trainstack:index:Scheduler::main
  hooks:
    before_delete:
    - main-guard-operator
- type: kubernetes:trainer.kubeflow.org/v1alpha1:ClusterTrainingRuntime
  name: main/torch-distributed
  parent: trainstack:index:TrainingRuntime::torch-distributed
  hooks:
    before_delete:
    - main-guard
    on_error:
    - main-retry
  replaceOnChanges:
  - spec.template.spec.network
  - spec.template.spec.successPolicy
  - spec.template.spec.failurePolicy
  - spec.template.spec.startupPolicy
  - spec.template.spec.volumeClaimPolicies
  - spec.template.spec.replicatedJobs[*].dependsOn
  deleteBeforeReplace: true
- type: kubernetes:trainer.kubeflow.org/v1alpha1:TrainJob
  name: main/research/llama-sft
  parent: trainstack:index:TrainJob::llama-sft
  hooks:
    before_update:
    - main-switch
    before_delete:
    - main-guard
    on_error:
    - main-retry
  replaceOnChanges:
  - metadata.annotations["trainstack.dev/revision"]
  deleteBeforeReplace: true
- type: kubernetes:trainer.kubeflow.org/v1alpha1:TrainingRuntime
  name: main/research/torch-distributed-3d257f40e7
  parent: trainstack:index:Scheduler::main
  hooks:
    before_delete:
    - main-guard
    on_error:
    - main-retry
  replaceOnChanges:
  - spec
  deleteBeforeReplace: true
- type: pulumi:index:Stash
  name: main-cluster
  parent: trainstack:index:Scheduler::main
- type: pulumi:index:Stash
  name: main-record
  parent: trainstack:index:Scheduler::main
  hooks:
    before_create:
    - main-begin-record
- type: pulumi:providers:kubernetes
  name: main
  parent: trainstack:index:Scheduler::main
- type: trainstack:index:GpuPool
  name: h100
- type: trainstack:index:GpuPool
  name: system
- type: trainstack:index:Scheduler
  name: main
- type: trainstack:index:Team
  name: research
- type: trainstack:index:TrainJob
  name: llama-sft
- type: trainstack:index:TrainingRuntime
  name: torch-distributed
