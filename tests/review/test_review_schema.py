"""No key of the cluster file can change without the review saying so. A new key is tested by itself."""

import json
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import pytest
from pydantic import BaseModel

from trainstack.plan import Plan, entries
from trainstack.review import as_markdown, joint, plan_json
from trainstack.review.baseline import Baseline
from trainstack.review.summary import Review
from trainstack.spec.cluster import Spec
from trainstack.spec.source import Source

#: They pass for text, names and quantities alike.
OLD, NEW = 101, 202


def edits_of(annotation):
    """For each leaf of a type: its keys, two values that differ only there, and how the second is spelt."""
    origin, parts = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        yield from edits_of(parts[0])
    elif origin in (Union, UnionType):
        for part in parts:
            yield from edits_of(part) if part is not NoneType else ()
    elif origin is Literal:
        yield (), parts[0] if len(parts) > 1 else None, parts[-1], parts[-1]
    elif origin is list:
        # Some lists of models are shown as one text, without their keys.
        yield from (((), [old], [new], shown) for _, old, new, shown in edits_of(parts[0]))
    elif origin is dict:
        yield from (
            (("x", *keys), {"x": old}, {"x": new}, shown) for keys, old, new, shown in edits_of(parts[1])
        )
    elif annotation is bool:
        yield (), False, True, "true"
    elif annotation in (int, float, str, Any):
        scalar = str if annotation is Any else annotation
        yield (), scalar(OLD), scalar(NEW), str(NEW)
    else:
        assert issubclass(annotation, BaseModel), (
            f"add {annotation} here, and see that review/edits.py takes it"
        )
        for name, field in annotation.model_fields.items():
            for keys, old, new, shown in edits_of(field.annotation):
                yield (
                    (field.alias, *keys),
                    built(annotation, **{name: old}),
                    built(annotation, **{name: new}),
                    shown,
                )


def built(model, /, **values):
    """A model with those values and any for its required keys. It is not validated, so any pair of keys will do."""
    for name, field in model.model_fields.items():
        if field.is_required() and name not in values:
            values[name] = next(edits_of(field.annotation))[1]
    return model.model_construct(**values)


def planned(spec):
    plan = Plan(spec)
    for key, job in spec.jobs.items():
        entries.declare(plan, key, job, key)
    return plan


LEAVES = list(edits_of(Spec))


def test_the_walk_reaches_deep_keys():
    reached = {".".join(keys) for keys, *_ in LEAVES}
    assert {
        "pools.x.nodeGroup.zones",
        "jobs.x.initializer.model.secretEnv.x.key",
        "jobs.x.sweep.x",
    } <= reached


@pytest.mark.parametrize("is_new", [False, True], ids=["edited", "added"])
def test_every_key_shows_up_in_every_format(is_new):
    forgotten = []
    for keys, old, new, shown in LEAVES:
        earlier = Baseline(planned(built(Spec) if is_new else old), Source())
        review = Review(earlier, planned(new), Source())
        outputs = (
            as_markdown.comment(review),
            "\n".join(joint.text([review], str)),
            json.dumps(json.loads(plan_json.of_review(review, []))["changes"]),
        )
        if is_new and is_default(new, keys):
            continue
        # In words, a section is named in the singular.
        words = [*keys[1:], "(hidden)" if keys == ("cluster", "kubeconfig") else shown]
        if not all(word in output for output in outputs for word in words):
            forgotten.append(".".join(keys))
    assert forgotten == []


def is_default(spec, keys):
    """Whether the leaf has the value that it would have anyway."""
    value = spec.model_dump(by_alias=True, exclude_defaults=True, warnings=False)
    for key in keys:
        if key not in value:
            return True
        value = value[key]
    return False
