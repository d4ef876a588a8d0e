"""What a pool and a team have in common."""

from collections.abc import Mapping
from typing import Any, Generic

import pulumi

from trainstack.engine.arguments import Call, M, as_run_errors
from trainstack.engine.inputs import Inputs


class Part(Generic[M]):
    """The checked arguments of a component whose resources a Scheduler registers later."""

    def __init__(
        self,
        model: type[M],
        path: tuple[str, str],
        settings: Mapping[str, Any],
        opts: pulumi.ResourceOptions | None,
    ) -> None:
        self.path, self.call, self.inputs, self.opts = path, Call(path), Inputs(), opts
        self.inputs.note_options(path, opts)
        with as_run_errors():
            self.spec = self.call.parse(model, settings, self.inputs)
