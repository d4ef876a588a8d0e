name: trainstack-typescript
description: One GPU pool, one team and a job for each learning rate, in TypeScript
runtime: nodejs
packages:
  trainstack: ../../components/pulumi-package
