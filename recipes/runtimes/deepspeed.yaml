# DeepSpeed, launched by mpirun.
extends: mpi
stockImage: {arm: true, cuda: true}
values:
  IMAGE: ghcr.io/kubeflow/trainer/deepspeed-runtime:v$VERSION
