# The Helm charts that trainstack installs, in install order. Device plugins come first, as they have
# no webhooks for a later release to wait on. Gang schedulers come before Trainer, which looks for their
# PodGroup CRDs only when it starts. Kueue comes after it: it refuses TrainJobs for up to two minutes
# if their CRD appears while it runs. A release is named after its chart.
#
#   version       The pin. `byTrainer` gives it per Trainer minor version instead.
#   byKubernetes  The pins for clusters that lack an API which `version` waits for. Those of the charts' CRDs that
#                 we use are the same in all these pins, so a cluster's upgrade needs no `crdsApplied`.
#   minimum       The oldest chart that understands `values`.
#   minimumForClaims  The oldest that allocates claimed devices, such as NVLink channels, by default.
#   controllers   Value paths that get the system pool's nodeSelector and tolerations.
#   daemons       Value paths that get the tolerations of the pools that the operator serves.
#   documents     Value paths that the chart wants as YAML text. They are merged as mappings first.
#   staleCrds     The chart or a subchart has a crds/ folder, which Helm installs once and never upgrades.
#   sameCrds      Earlier versions with the CRDs of `version`, which need no `crdsApplied` to reach it.
#   criticalPods  Its pods have a system-critical priority class, which some clouds admit only under a quota.
#   parts         By its key, each operator in the chart that a cluster may have already: the labels of its
#                 `controller`, one `crd`, the chart version that the CRD is `templatedFrom`, and the value
#                 that is its `switch`.
#   operands      Objects from which the operator makes its programs. `up` waits until they are Available.
#   values        Ours; `clouds` adds to them on one cloud.
#
# Paths and versions were read from each chart's source at the pinned tag.

nvidia-device-plugin:
  chart: nvidia-device-plugin
  repository: https://nvidia.github.io/k8s-device-plugin
  version: "0.20.0"
  namespace: kube-system
  daemons: [tolerations]
  clouds:
    # Otherwise every GPU pod is handed all of a node's RDMA devices, which the EFA plugin allots.
    eks: {mofedEnabled: false}

gpu-operator:
  chart: gpu-operator
  repository: https://helm.ngc.nvidia.com/nvidia
  version: v26.7.0
  namespace: gpu-operator
  controllers:
    - {selector: operator.nodeSelector, tolerations: operator.tolerations}
    - {selector: node-feature-discovery.master.nodeSelector, tolerations: node-feature-discovery.master.tolerations}
    - {selector: node-feature-discovery.gc.nodeSelector, tolerations: node-feature-discovery.gc.tolerations}
  daemons: [daemonsets.tolerations, node-feature-discovery.worker.tolerations]
  clouds:
    # The NVIDIA AMI has the driver and the container toolkit.
    eks: {driver: {enabled: false}, toolkit: {enabled: false}}
    gke:
      driver: {enabled: false}
      hostPaths: {driverInstallDir: /home/kubernetes/bin/nvidia}
      toolkit: {installDir: /home/kubernetes/bin/nvidia}
      # Outside kube-system, GKE admits system-critical pods only under a quota that names their class.
      extraObjects:
        - apiVersion: v1
          kind: ResourceQuota
          metadata: {name: critical-pods, namespace: "{{ .Release.Namespace }}"}
          spec:
            hard: {pods: "100000"}
            scopeSelector:
              matchExpressions:
                - {scopeName: PriorityClass, operator: In, values: [system-node-critical, system-cluster-critical]}

efa-device-plugin:
  chart: aws-efa-k8s-device-plugin
  repository: https://aws.github.io/eks-charts
  version: v0.5.30
  namespace: kube-system
  daemons: [tolerations]

gpu-feature-discovery:
  chart: gpu-feature-discovery
  repository: https://nvidia.github.io/k8s-device-plugin
  version: "0.20.0"
  namespace: kube-system
  controllers:
    - {selector: nfd.master.nodeSelector, tolerations: nfd.master.tolerations}
    - {selector: nfd.gc.nodeSelector, tolerations: nfd.gc.tolerations}
  daemons: [tolerations, nfd.worker.tolerations]
  staleCrds: true

dra-driver:
  chart: dra-driver-nvidia-gpu
  repository: oci://registry.k8s.io/dra-driver-nvidia/charts
  version: "0.4.1"
  sameCrds: ["0.4.0"]
  namespace: dra-driver-nvidia-gpu
  criticalPods: true
  controllers:
    - {selector: controller.nodeSelector, tolerations: controller.tolerations}
  daemons: [kubeletPlugin.tolerations]
  staleCrds: true
  values:
    # It serves only NVLink channels. GPUs stay with the device plugin.
    resources: {gpus: {enabled: false}}
  clouds:
    gke: {nvidiaDriverRoot: /home/kubernetes/bin/nvidia}

volcano:
  chart: volcano
  repository: https://volcano-sh.github.io/helm-charts
  version: "1.15.1"
  minimum: "1.13"
  minimumForClaims: "1.15"
  namespace: volcano-system
  parts:
    volcano: {controller: app=volcano-scheduler, crd: queues.scheduling.volcano.sh, templatedFrom: "1.0"}
  criticalPods: true
  controllers:
    - {selector: custom.default_ns, tolerations: custom.default_tolerations}
  documents: [custom.scheduler_config_override]
  values:
    custom:
      scheduler_config_override:
        # Without enqueue, suspended and finished PodGroups hold no quota. No action here evicts.
        actions: allocate, backfill
        tiers:
          - plugins: [{name: priority}, {name: gang}, {name: conformance}]
          - plugins:
              - {name: drf}
              - {name: predicates}
              - {name: capacity}
              - {name: nodeorder}
              - {name: binpack}
              - {name: network-topology-aware}

coscheduling:
  chart: scheduler-plugins
  repository: https://scheduler-plugins.sigs.k8s.io
  version: "0.34.7"
  # 0.34 is kube-scheduler 1.34, which does not start before it has listed resource.k8s.io/v1.
  byKubernetes: {"1.31": "0.31.8", "1.32": "0.32.7", "1.33": "0.33.5"}
  namespace: scheduler-plugins
  parts:
    coscheduling: {controller: app=scheduler-plugins-controller, crd: podgroups.scheduling.x-k8s.io}
  controllers:
    - {selector: scheduler.nodeSelector, tolerations: scheduler.tolerations}
    - {selector: controller.nodeSelector, tolerations: controller.tolerations}
  staleCrds: true
  values:
    scheduler: {name: scheduler-plugins-scheduler}
    # The chart's other plugins preempt, or need an agent on each node.
    plugins: {enabled: [Coscheduling]}

kai:
  chart: kai-scheduler
  repository: oci://ghcr.io/kai-scheduler/kai-scheduler
  version: v0.19.0
  minimum: "0.19"
  namespace: kai-scheduler
  parts:
    kai: {controller: app=kai-operator, crd: queues.scheduling.run.ai}
  # The first stands for the webhooks and controllers, and the second for the scheduler.
  operands: [[kai.scheduler/v1, Config, kai-config], [kai.scheduler/v1, SchedulingShard, default]]
  controllers:
    - {selector: global.nodeSelector, tolerations: global.tolerations}
  values:
    scheduler:
      # Each of these evicts. `scheduler.reclaim` turns on the action of that name.
      actions:
        consolidation: {enabled: false}
        reclaim: {enabled: false}
        preempt: {enabled: false}
        stalegangeviction: {enabled: false}
      args:
        # Marks a victim's pods with DisruptionTarget, so that its eviction costs no restart.
        update-pod-eviction-condition: "true"
    # Through the default queue, a job that names none would bypass the quotas.
    defaultQueue: {createDefaultQueue: false}
    # These would take names that the cluster file's priorities and pools may have.
    defaultPriorityClasses: {enabled: false}
    topologyMigration: {enabled: false}

trainer:
  chart: kubeflow-trainer
  repository: oci://ghcr.io/kubeflow/charts
  version: "2.3.0"
  byTrainer: {"2.1": "2.1.0", "2.2": "2.2.1", "2.4": "2.4.0"}
  namespace: kubeflow-system
  parts:
    trainer:
      # By its name alone, many a user's Deployment would pass for it.
      controller: app.kubernetes.io/name in (kubeflow-trainer,trainer),app.kubernetes.io/component=manager
      crd: trainjobs.trainer.kubeflow.org
      templatedFrom: "2.3"
    jobset: {controller: app.kubernetes.io/name=jobset, crd: jobsets.jobset.x-k8s.io, switch: jobset.install}
  controllers:
    - {selector: manager.nodeSelector, tolerations: manager.tolerations}
    - {selector: jobset.controller.nodeSelector, tolerations: jobset.controller.tolerations}
    - {selector: runtimes.installer.nodeSelector, tolerations: runtimes.installer.tolerations}
  # Trainer's own until 2.2, and JobSet's in every version.
  staleCrds: true

kueue:
  chart: kueue
  repository: oci://registry.k8s.io/kueue/charts
  version: "0.19.2"
  # From 0.17 Kueue writes runtimePatches, which Trainer 2.1 lacks.
  byTrainer: {"2.1": "0.16.9"}
  minimum: "0.15"
  namespace: kueue-system
  parts:
    kueue: {controller: app.kubernetes.io/name=kueue, crd: clusterqueues.kueue.x-k8s.io, templatedFrom: "0.1"}
  controllers:
    - {selector: controllerManager.nodeSelector, tolerations: controllerManager.tolerations}
  documents: [managerConfig.controllerManagerConfigYaml]
  values:
    managerConfig:
      # Replaces the chart's whole file. The ports that its probes and Services use are Kueue's defaults.
      controllerManagerConfigYaml:
        apiVersion: config.kueue.x-k8s.io/v1beta2
        kind: Configuration
        leaderElection: {leaderElect: true}
        clientConnection: {qps: 300, burst: 500}
        controller:
          groupKindConcurrency: {Job.batch: 5, Pod: 5, Workload.kueue.x-k8s.io: 10}
        integrations:
          frameworks: [trainer.kubeflow.org/trainjob, jobset.x-k8s.io/jobset, batch/job]
