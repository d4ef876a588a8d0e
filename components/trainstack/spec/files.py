"""An entry of `files`: a local file or folder, or a commit of a git repository."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from trainstack import secrets
from trainstack.findings import BadValue
from trainstack.kube.names import NOT_KNOWN
from trainstack.spec.fields import DottedName, LocalPath, Model, Text

_URL = re.compile(r"(https?|git)://[\w.:\[\]-]+/[^\s\0?#]+")
_OVER_SSH = re.compile(r"ssh://(?:[^/@]+@)?([\w.-]+)(?::\d+)?/(\S+)|(?:[\w.-]+@)?([\w.-]+):(?!//)/?(\S+)")
#: The second form is a password with a slash in it.
_HAS_USER = re.compile(r"(?!ssh:)\w+://(?:[^/]*|[^/:]*:.*)@")
#: What a browser's address has after the repository's, on GitHub, GitLab and their like.
_PAGE = re.compile(r"(?!.*\.git$)\w+://[^/]+/[^/]+/.+?(/(?:-|tree|blob|commits?|pull)/).+")
_REMOTE = re.compile(r"[\w+]+://|git@[\w.-]+:")
#: A hash of SHA-1, or of SHA-256.
_COMMIT = re.compile("[0-9a-fA-F]{40}|[0-9a-fA-F]{64}")
#: What no shipped file's name may have: control characters, line breaks, and bytes that are not UTF-8.
UNUSABLE_IN_NAME = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\ufffe\uffff]")


def _url(text: str) -> str:
    # No message quotes the URL, which may hold a credential in any form.
    if _HAS_USER.match(text) or secrets.concealed(text) != text:
        remedy = "remove it; put the token in a Secret under the key `password`, and add `secretRef: {name: SECRET}`"
        raise BadValue("the URL has a user or a credential, which every manifest would show", remedy)
    if _OVER_SSH.fullmatch(text):
        remedy = "write it as https://HOST/OWNER/NAME; for a private one, add `secretRef` with a token"
        raise BadValue("a repository is not fetched over SSH", remedy)
    if not (_URL.fullmatch(text) or text == NOT_KNOWN):
        raise BadValue(
            "this is not the URL of a repository", "write it like https://example.com/ml/train.git"
        )
    if page := _PAGE.fullmatch(text):
        raise BadValue("this is the URL of a page, not of a repository", f"keep the part before {page[1]}")
    if "@" in text:
        raise BadValue("the URL names a revision, as only pip's do", "end it before the @, and use `commit`")
    return text


def _commit(text: str) -> str:
    if _COMMIT.fullmatch(text) or text == NOT_KNOWN:
        return text.lower()
    name = text if re.fullmatch(r"\w[\w./-]{0,79}", text) else "BRANCH"
    raise BadValue(
        f"{text[:80]!r} is not a whole commit hash, so each pod and each restart could get other code",
        f"write the 40 digits that `git rev-parse {name}` prints",
    )


def _pattern(text: str) -> str:
    from pathspec import GitIgnoreSpec

    # A pattern that begins with a slash is for the top of the folder, as ./ would be.
    pattern = re.sub(r"^(!?)\./", r"\1/", text)
    steps = set(pattern.lstrip("!").split("/"))
    try:
        is_sound = any(each.include is not None for each in GitIgnoreSpec.from_lines([pattern]).patterns)
    except ValueError:
        is_sound = False
    if not is_sound or UNUSABLE_IN_NAME.search(text) or steps == {""} or steps & {".", ".."}:
        remedy = "write it as a line of a .gitignore in the folder, such as /data or '*.ckpt'"
        raise BadValue(f"{text[:80]!r} can match nothing in the folder", remedy)
    return pattern


class FileSource(Model):
    """What to mount: a local path, by itself or with `exclude`, or a repository at one commit."""

    path: LocalPath | None = Field(
        None, description="A local file or folder, relative to the file that names it"
    )
    exclude: list[Annotated[Text, AfterValidator(_pattern)]] = Field(
        [], description="What to leave out of the folder, as lines of a .gitignore in it"
    )
    git: Annotated[Text, AfterValidator(_url)] | None = Field(
        None, description="In place of `path`: the URL of a repository, which each pod fetches"
    )
    commit: Annotated[Text, AfterValidator(_commit)] | None = Field(
        None, description="The whole hash of the commit to fetch"
    )
    secret_ref: dict[Literal["name"], DottedName] | None = Field(
        None,
        description="An existing Secret with the repository's `password` or token, and perhaps a `username`",
    )

    @model_validator(mode="before")
    @classmethod
    def _from_path(cls, entry: Any) -> Any:
        if isinstance(entry, dict) and (named := entry.keys() & {"branch", "tag", "ref", "revision"}):
            remedy = "write `commit`, with the 40 digits that `git rev-parse` prints for it"
            raise BadValue(f"a repository is fetched at a commit, and takes no `{min(named)}`", remedy)
        return entry if isinstance(entry, dict | FileSource) else {"path": entry}

    @model_validator(mode="after")
    def _is_of_one_kind(self) -> Self:
        if (self.path is None) == (self.git is None):
            raise BadValue("this takes exactly one of path, git", "give one")
        if self.path and _REMOTE.match(self.path):
            raise BadValue(
                "this is a URL, not a local path", "write `{git: URL, commit: SHA}` for a repository"
            )
        if self.path and (self.commit or self.secret_ref is not None):
            raise BadValue("commit and secretRef are for `git`, and this is a local path", "remove them")
        if self.git and not self.commit:
            raise BadValue("`git` needs `commit`", "add the 40 digits that `git rev-parse HEAD` prints")
        if self.git and self.exclude:
            raise BadValue("a commit is fetched whole, so exclude would have no effect", "remove exclude")
        if self.secret_ref == {}:
            raise BadValue("secretRef names no Secret", "write `secretRef: {name: SECRET}`")
        if self.secret_ref and str(self.git).startswith("git:"):
            raise BadValue("the git:// protocol takes no credentials", "use https://, or remove secretRef")
        return self

    @classmethod
    def __get_pydantic_json_schema__(cls, schema: Any, handler: Any) -> Any:
        mapping = handler.resolve_ref_schema(handler(schema))
        mapping["type"] = ["string", "object"]
        return mapping
