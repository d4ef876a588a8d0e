"""Registration and hooks. With the components, the only code that imports pulumi."""
