"""Reading a real cluster, and the few writes that Pulumi cannot make."""
