"""A model of Kubeflow Trainer: what each release accepts, and what it builds."""
