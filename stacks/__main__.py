from pathlib import Path

import pulumi

from trainstack import TrainingPlatform

# Pulumi runs the program in this folder; the configured path is relative to the project.
project = Path(__file__).resolve().parent.parent
platform = TrainingPlatform("platform", project / pulumi.Config("trainstack").require("spec"))

pulumi.export("jobs", platform.jobs)
