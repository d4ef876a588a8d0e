"""The Pulumi components, and the only code that imports pulumi."""
