# Open MPI. The launcher is one of the nodes and starts with the workers, so that all are one gang.
# The image follows the MPI operator's convention: user 1000, and sshd on port 2222.
spec:
  mlPolicy:
    mpi: {mpiImplementation: OpenMPI, runLauncherAsNode: true, sshAuthMountPath: /home/mpiuser/.ssh}
  template:
    spec:
      network: {publishNotReadyAddresses: true}
      successPolicy: {operator: All, targetReplicatedJobs: [launcher]}
      replicatedJobs:
        - name: launcher
          template:
            metadata:
              labels: {trainer.kubeflow.org/trainjob-ancestor-step: trainer}
            spec:
              template:
                spec:
                  securityContext: &user {runAsUser: 1000, fsGroup: 1000}
                  initContainers:
                    # In place of dependsOn, which would take the launcher out of the gang.
                    - name: wait-for-workers
                      image: $IMAGE
                      command:
                        - bash
                        - -c
                        - |
                          while read -r host _; do
                            [[ $host =~ -launcher-0-0\. ]] && continue
                            until (: <>"/dev/tcp/$host/$1") 2>/dev/null; do sleep 1; done
                          done <"$0"
                        - /etc/mpi/hostfile
                        - "2222"
                      volumeMounts:
                        - {name: mpi-hostfile, mountPath: /etc/mpi}
                  containers:
                    - name: node
                      image: $IMAGE
        - name: node
          template:
            spec:
              template:
                spec:
                  securityContext: *user
                  containers:
                    - name: node
                      image: $IMAGE
                      command: [/usr/sbin/sshd, -De, -f, /home/mpiuser/.sshd_config]
                      readinessProbe:
                        tcpSocket: {port: 2222}
values:
  IMAGE: mpioperator/openmpi:v0.6.0
