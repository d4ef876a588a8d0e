"""One job in a few lines of words."""

from trainstack.kube.pods import dig
from trainstack.kube.quantity import counted
from trainstack.output.as_text import visible
from trainstack.output.change_list import spell
from trainstack.plan import JobPlan, Plan, cost, secrets
from trainstack.trainer import templates

_LONGEST_LINE = 200


def of_job(plan: Plan, job: JobPlan) -> list[str]:
    """Tell a job's size, place and cost, what it runs, and whom it evicts. Credentials are hidden."""
    report, price = job.report, cost.of_job(plan, job)
    facts = [f"{counted(report.pods, 'pod')} with {counted(report.gpus, 'GPU')} on pool {job.pool}"]
    facts += [f"in queue {report.queue}"] if report.queue else []
    facts += [f"{cost.spell(price)} an hour"] if price is not None else []
    lines = [", ".join(facts)] if report.pod_sets else []
    if job.run and job.spec:
        # The TrainJob's image replaces the runtime's, which may be a recipe's stock image.
        own, inherited = job.run.job["spec"].get("trainer") or {}, templates.trainer(job.run.runtime["spec"])
        if image := own.get("image") or dig(inherited, "image"):
            lines.append(f"image {image}")
        # As written, without the wrappers that a recipe puts around it.
        written = (job.spec, job.runtime.declared) if job.runtime else (job.spec,)
        command = next((each.command for each in written if each.command is not None), [])
        args = next((each.args for each in written if each.args is not None), [])
        if words := secrets.concealed_words([*command, *args]):
            lines.append(f"{'command' if command else 'args'} {spell(words)}")
    if report.preempts:
        lines.append(f"evicts {', '.join(report.preempts)}")
    return [visible(line if len(line) <= _LONGEST_LINE else f"{line[:_LONGEST_LINE]}...") for line in lines]
