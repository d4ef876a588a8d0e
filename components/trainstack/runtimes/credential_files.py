"""Tell a file that is plainly a credential from code and settings that only deal with one."""

import re
from fnmatch import fnmatch
from pathlib import PurePath

from trainstack import secrets

#: Files that exist to hold a credential.
_BY_NAME = (
    *(
        "id_rsa",
        "id_dsa",
        "id_ecdsa",
        "id_ecdsa_sk",
        "id_ed25519",
        "id_ed25519_sk",
        "*.ppk",
        "*.p12",
        "*.pfx",
    ),
    *(".netrc", "_netrc", ".git-credentials", ".pgpass", ".htpasswd", ".vault-token", "*.keytab"),
    *(".aws/credentials", ".aws/sso/cache/*", ".kube/config", ".docker/config.json", "kaggle.json"),
    *("huggingface/token", "huggingface/stored_tokens", "application_default_credentials.json"),
)
#: Files of settings that often hold one, and are read to see whether they do.
_SETTINGS = ("*.env", ".*rc", ".s3cfg", ".boto", "rclone.conf", "pip.conf", "*.tfvars")
_NAMED_FOR_SECRETS = re.compile(r"(.*[-_.])?(credentials?|secrets?|kubeconfig)([-_.].*)?")
_DATA_SUFFIXES = ("", ".json", ".yaml", ".yml", ".toml", ".ini", ".cfg", ".conf", ".txt")
_SAMPLE = re.compile("example|sample|template")
#: A header, perhaps some fields, and then a line of the key itself. Code that only names the header has none.
_PRIVATE_KEY = re.compile(
    r"-----BEGIN [A-Z0-9 ]{0,20}PRIVATE KEY(?: BLOCK)?-----(?:\s|\\[rn]|[\w-]{1,20}: [^\r\n\\]{1,100}+){1,200}+[A-Za-z0-9+/]{40}"
    r"|AGE-SECRET-KEY-1[0-9A-Z]{58}|client-key-data: *[A-Za-z0-9+/]{40}"
)


def what_it_holds(path: PurePath, content: bytes) -> str | None:
    """Say why a file is a credential, as a predicate; None if it is not plainly one."""
    if any(map(path.match, _BY_NAME)):
        return "is a file of credentials"
    text = content.decode(errors="replace")
    if _PRIVATE_KEY.search(text):
        return "holds a private key"
    if any(re.fullmatch(form, text.strip()) for form in secrets.TOKEN_FORMS):
        return "is an access token"
    if _is_settings(path) and secrets.concealed_settings(text) != text:
        return "sets a credential"
    return None


def _is_settings(path: PurePath) -> bool:
    name = path.name.lower()
    is_named_for_secrets = path.suffix.lower() in _DATA_SUFFIXES and _NAMED_FOR_SECRETS.fullmatch(name)
    return bool(
        is_named_for_secrets or any(fnmatch(name, each) for each in _SETTINGS)
    ) and not _SAMPLE.search(name)
