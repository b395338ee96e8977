"""Reading bytes that a program or another server gives as text."""

import codecs


def decoded(data: bytes, encoding: str) -> str:
    """Text that the log can hold, whatever the bytes."""
    return data.decode(encoding, errors="replace").encode(errors="replace").decode().removeprefix("\ufeff")


def codec_for(charset: str) -> str:
    """For a charset that another server names. Raises `LookupError` if it is none."""
    codec = codecs.lookup(charset).name
    if codec == "punycode":  # Python has such a codec, and it takes quadratic time
        raise LookupError(charset)
    return codec
