"""What a Pulumi program adds to its plan."""

from collections.abc import Collection

from trainstack.findings import KeyPath


class Program:
    """What the program around a plan holds, and may do before a job. The defaults suit a cluster file alone."""

    #: It runs under Pulumi's mocks, whose cluster is empty rather than unseen.
    is_mocked = False

    def feeds(self, path: KeyPath) -> bool:
        """Whether the value at the path came from a resource's Output."""
        return False

    def precedes(self, path: KeyPath) -> bool:
        """Whether the component that declares the path, or the root component, has `depends_on`."""
        return False

    def has_secret(self, owner: KeyPath) -> bool:
        """Whether the stack makes a Secret for the secret Outputs of ("jobs" | "runtimes", key)."""
        return False

    def secret_owner(self, name: str) -> KeyPath | None:
        """The job or the runtime whose Secret has the name."""
        return None

    def shows_secrets(self, manifests: object) -> bool:
        """Whether the manifests will put a secret on the cluster as text."""
        return False

    def stand_ins(self) -> Collection[str]:
        """The texts that stand for secrets in the plan."""
        return ()
