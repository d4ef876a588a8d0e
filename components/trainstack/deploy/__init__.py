"""Deploy a stack with nobody at a keyboard: when to run Pulumi, its lock, what to report, and the rights."""
