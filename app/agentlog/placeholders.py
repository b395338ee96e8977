"""Text that another program would have replaced with a variable's value. It is never taken for a secret."""

import re

# `${NAME}` anywhere. The other spellings only as the whole text, since a random password may contain them.
_PLACEHOLDER = re.compile(
    r"\$\{[A-Za-z_][^{}]{0,200}\}"
    r"|^(Bearer )?(\$[A-Z_][A-Z0-9_]+|\$\(\w+\)|%[A-Z_][A-Z0-9_]+%|\$?\{\{[^{}]+\}\}|os\.environ/\w+)$"
)


def is_placeholder(text: str) -> bool:
    return _PLACEHOLDER.search(text) is not None
