# Open MPI. The launcher is one of the nodes and starts with the workers, so that all are one gang.
# The image follows the MPI operator's convention: user 1000, and sshd on port 2222.
stockImage: {arm: true, cuda: false}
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
                    # It waits for its own name too: until that resolves, Open MPI 4 tries ssh to itself.
                    - name: wait-for-workers
                      image: $IMAGE
                      command:
                        - bash
                        - -c
                        - |
                          while read -r host _; do
                            if [[ $host =~ -launcher-0-0\. ]]; then
                              until getent hosts "$host" >/dev/null; do sleep 1; done
                            else
                              until (: <>"/dev/tcp/$host/$1") 2>/dev/null; do sleep 1; done
                            fi
                          done <"$0"
                        - /etc/mpi/hostfile
                        - "2222"
                      volumeMounts:
                        - {name: mpi-hostfile, mountPath: /etc/mpi}
                  containers:
                    - name: node
                      image: $IMAGE
                      env:
                        # Open MPI 5 ignores Trainer's OMPI_MCA_orte_* and would run every rank here.
                        # With prte_keep_fqdn_hostnames as well, it would take this pod for another.
                        # From 2.4 Trainer sets these two itself, and they are left out.
                        - {name: PRTE_MCA_prte_default_hostfile, value: /etc/mpi/hostfile}
                        - {name: PRTE_MCA_plm_ssh_args, value: -o ConnectionAttempts=10}
                        # By default a rank and all its threads are bound to one core. Versions 4 and 5.
                        - {name: OMPI_MCA_hwloc_base_binding_policy, value: none}
                        - {name: PRTE_MCA_hwloc_default_binding_policy, value: none}
        - name: node
          template:
            spec:
              template:
                spec:
                  securityContext: *user
                  containers:
                    - name: node
                      image: $IMAGE
                      # sshd starts each login with a clean environment, so the container's is saved, in
                      # memory, and read before mpirun's daemon starts. What mpirun sets for a rank comes
                      # later and wins. sshd itself exits 0 on SIGTERM, which would count as finished.
                      # Behind the launch script a trap would keep sshd's port open for another second, in
                      # which the next attempt's launcher could take this worker for its own.
                      command:
                        - /bin/sh
                        - -c
                        - |
                          (umask 077; export -p >/dev/shm/pod.env) || exit
                          [ "$TRAINSTACK_POD" ] || trap 'exit 143' TERM
                          /usr/sbin/sshd -De -f /home/mpiuser/.sshd_config \
                            -o 'ForceCommand=. /dev/shm/pod.env; eval "${SSH_ORIGINAL_COMMAND:-sh}"' &
                          wait $!
                      readinessProbe:
                        tcpSocket: {port: 2222}
values:
  IMAGE: mpioperator/openmpi:v0.6.0
