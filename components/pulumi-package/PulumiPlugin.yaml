# `TrainingPlatform` for programs in other languages: see docs/languages.md.
runtime: python
requiredPulumiVersion: ">=3.244.0"
