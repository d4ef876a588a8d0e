"""Field types of the cluster file. Each reads values as people type them, or says what is wrong."""

import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator
from pydantic.alias_generators import to_camel
from pydantic.json_schema import WithJsonSchema

from trainstack import limits
from trainstack.findings import BadValue
from trainstack.kube import names, quantity
from trainstack.kube.documents import BOOLEANS, as_typed

Effect = Literal["NoSchedule", "PreferNoSchedule", "NoExecute"]
#: As the EKS and GKE APIs spell them.
CLOUD_EFFECTS: dict[str, Effect] = {
    "NO_SCHEDULE": "NoSchedule",
    "PREFER_NO_SCHEDULE": "PreferNoSchedule",
    "NO_EXECUTE": "NoExecute",
}
DURATION = re.compile(r"([0-9]{1,6}[hms]){1,3}")
_DECIMAL = re.compile(r"([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?")


class Model(BaseModel):
    """A frozen part of the cluster file, with camelCase keys and no unknown ones."""

    # Deferred, so that only the models in use are compiled.
    model_config = ConfigDict(
        extra="forbid", frozen=True, alias_generator=to_camel, defer_build=True, protected_namespaces=()
    )


def _integer(value: Any) -> Any:
    # Quoted digits and 2.0 are whole numbers too. 010 is left out: YAML libraries disagree on its value.
    match = isinstance(value, str) and re.fullmatch(r"(0|-?[1-9][0-9]{0,19})(\.0)?", value)
    return int(match[1]) if match else value


def _boolean(value: Any) -> Any:
    return BOOLEANS.get(value, value) if isinstance(value, str) else value


def _matching(pattern: re.Pattern[str], expected: str) -> AfterValidator:
    def check(text: str) -> str:
        if not pattern.fullmatch(text):
            raise BadValue(f"{text!r} is not allowed here", f"use {expected}")
        return text

    return AfterValidator(check)


def _quantity(text: str) -> str:
    if quantity.parse(text) < 0:
        raise BadValue(f"{text} is negative", "use zero or more")
    return text


def _whole_devices(amounts: dict[str, str]) -> dict[str, str]:
    for name, text in amounts.items():
        if (name == "pods" or quantity.is_extended(name)) and quantity.parse(text) % quantity.UNIT:
            remedy = "write the whole number that a node advertises; a shared GPU counts once for each share"
            raise BadValue(f"a node cannot have {text} of {name}", remedy)
    return amounts


def _price(value: Any) -> float:
    text = str(as_typed(value))
    if not (_DECIMAL.fullmatch(text) and float(text) < 1e12):
        remedy = "write a number from 0 to below 1e12, such as 55.04, without a currency or commas"
        raise BadValue(f"{text[:80]!r} is not a price", remedy)
    return float(text)


#: `$(NAME)` in a shell's text. The other matches pass over escapes, apostrophes, single quotes and comments.
_KUBERNETES_REFERENCE = re.compile(r"\\.|\w'\w|'[^']*'|(?<!\S)#.*|\$\(([A-Z][A-Z0-9_]+)\)")


def _shell_text(text: str) -> str:
    if len(text) > limits.SETUP_CHARACTERS or "\0" in text:
        message = f"this takes at most {limits.SETUP_CHARACTERS:,} characters, and no NUL"
        raise BadValue(message, "put it in a script, ship that in `files`, and run it from here")
    if name := next(filter(None, _KUBERNETES_REFERENCE.findall(text)), None):
        message = f"a shell takes $({name}) for a command, and goes on without it when there is none"
        raise BadValue(
            message, f"write ${{{name}}}; if it is meant for another program, put it in single quotes"
        )
    return text


def seconds(duration: str) -> int:
    """The length of a `Duration`."""
    units = {"h": 3600, "m": 60, "s": 1}
    return sum(int(count) * units[unit] for count, unit in re.findall("([0-9]+)([hms])", duration))


def _scalar(*types: str) -> WithJsonSchema:
    return WithJsonSchema({"type": list(types)})


Text = Annotated[str, BeforeValidator(as_typed), _scalar("string", "number", "boolean")]
Integer = Annotated[int, Field(strict=True, ge=-limits.INT32, le=limits.INT32), BeforeValidator(_integer)]
Count = Annotated[int, Field(strict=True, ge=0, le=limits.INT32), BeforeValidator(_integer)]
Positive = Annotated[int, Field(strict=True, ge=1, le=limits.INT32), BeforeValidator(_integer)]
Flag = Annotated[bool, Field(strict=True), BeforeValidator(_boolean)]
Price = Annotated[float, Field(ge=0), BeforeValidator(_price)]
Quantity = Annotated[str, BeforeValidator(as_typed), AfterValidator(_quantity), _scalar("string", "number")]
Name = Annotated[Text, _matching(names.DNS_LABEL, "at most 63 lower-case letters, digits and inner dashes")]
JobKey = Annotated[
    Text,
    _matching(
        re.compile(f"({names.DNS_LABEL.pattern}/)?{names.DNS_LABEL.pattern}"),
        "at most 63 lower-case letters, digits and inner dashes, alone or as TEAM/NAME",
    ),
]
DottedName = Annotated[Text, _matching(names.DNS_SUBDOMAIN, "lower-case letters, digits, dashes and dots")]
LabelKey = Annotated[str, _matching(names.LABEL_KEY, "a key such as team or example.com/team")]
LabelValue = Annotated[Text, _matching(names.LABEL_VALUE, "at most 63 letters, digits and inner - _ .")]
EnvName = Annotated[str, _matching(names.ENV_NAME, "printable ASCII without =")]
Duration = Annotated[Text, _matching(DURATION, "a duration such as 90m or 2h")]
Version = Annotated[
    Text, _matching(re.compile(r"v?[0-9]{1,4}\.[0-9]{1,4}(\.[0-9]{1,4})?"), "a version such as 2.3 or 2.3.0")
]
AbsolutePath = Annotated[Text, _matching(re.compile(r"/[^\0:]*"), "a path that starts with /")]
RelativePath = Annotated[
    Text,
    _matching(re.compile(r"(?!/|(.*/)?\.\.(/|\Z))[^\0]+", re.DOTALL), "a relative path without .."),
]
Host = Annotated[Text, _matching(re.compile(r"[^\s/]+"), "a host name or an address, without a path")]
LocalPath = Annotated[Text, _matching(re.compile(r"[^\0]+"), "the path of a file or folder")]
Image = Annotated[Text, _matching(re.compile(r"\S+"), "the name of an image")]
ShellText = Annotated[Text, AfterValidator(_shell_text)]
Quantities = dict[LabelKey, Quantity]
Allocatable = Annotated[Quantities, AfterValidator(_whole_devices)]
Labels = dict[LabelKey, LabelValue]


class Taint(Model):
    """`key[=value]:Effect`, or the Kubernetes mapping."""

    key: LabelKey = Field(description="The taint's key")
    value: LabelValue = Field("", description="The taint's value")
    effect: Annotated[Effect, BeforeValidator(lambda effect: CLOUD_EFFECTS.get(str(effect), effect))] = Field(
        description="What happens to pods that do not tolerate it"
    )

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, taint: Any) -> Any:
        if not isinstance(taint, str):
            return taint
        pair, colon, effect = taint.rpartition(":")
        if not colon:
            raise BadValue(f"taint {taint!r} has no effect", f"write {taint}:NoSchedule")
        key, _, value = pair.partition("=")
        return {"key": key, "value": value, "effect": effect}

    @classmethod
    def __get_pydantic_json_schema__(cls, schema: Any, handler: Any) -> Any:
        mapping = handler.resolve_ref_schema(handler(schema))
        mapping["type"] = ["string", "object"]
        mapping["properties"]["effect"]["enum"] += list(CLOUD_EFFECTS)
        return mapping

    def __str__(self) -> str:
        return f"{self.key}={self.value}:{self.effect}" if self.value else f"{self.key}:{self.effect}"

    def manifest(self) -> dict[str, str]:
        """Return the taint as a Node has it."""
        return self.model_dump(exclude_defaults=True)

    def toleration(self) -> dict[str, str]:
        """Return the toleration of exactly this taint."""
        return {**self.manifest(), "operator": "Equal" if self.value else "Exists"}
