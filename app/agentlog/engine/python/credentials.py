"""Finding credentials in the text of users' code by where they stand, since we do not know their values."""

import re

from agentlog.redaction import CREDENTIAL_NAME, redact

REDACTED = "[redacted]"
LOST_VALUE = (
    f"holds {REDACTED}, where a response had what looked like a credential, which is not recorded. "
    "Make that request inside a step, and use the value there or return it"
)

_QUERY_NAMES = rf"(?:{CREDENTIAL_NAME}|key|sig|(?:x-amz-|x-goog-)?(?:signature|credential))"
# A value also ends where the address does, which may be inside JSON, HTML or a message.
IN_QUERY = re.compile(rf"""(?i)((?:^|[?&]){_QUERY_NAMES}=)((?:\\/|[^&#\s"'<>\\])*)""")
_IN_JSON = re.compile(rf'(?i)((?<!\\)"{CREDENTIAL_NAME}"\s*:\s*")(?:[^"\\]|\\.)+')
_IN_ADDRESS = re.compile(r"""(://[^/\s:@"']*:)[^/\s@"']+(?=@)""")


def without_credential_fields(text: str) -> str:
    for place in (_IN_JSON, IN_QUERY, _IN_ADDRESS):
        text = place.sub(rf"\1{REDACTED}", text)
    return text


def without_credentials(message: str) -> str:
    """For errors, whose words no code should need whole."""
    return redact(without_credential_fields(message))
