"""`TrainingPlatform` as a Pulumi package, for programs in other languages."""
