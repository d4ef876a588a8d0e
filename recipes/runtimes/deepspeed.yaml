# DeepSpeed, launched by mpirun.
extends: mpi
values:
  IMAGE: ghcr.io/kubeflow/trainer/deepspeed-runtime:v$VERSION
