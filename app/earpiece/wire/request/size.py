"""Counts the values in JSON text without parsing it. Parsed, it can take 26 times the memory."""

_BLOCK = 1 << 12
_WHITE_SPACE = b" \t\r\n"


def count_values(text: bytes | bytearray, limit: int) -> int:
    """Returns the number of values, containers included. It stops counting once past `limit`."""
    count, start, quote, in_string, last = 1, 0, -1, False, b""
    while start < len(text) and count <= limit + 1:  # the last bracket may be an empty one
        if in_string:  # base64, mostly
            if quote < start and (quote := text.find(b'"', start)) < 0:
                break
            start = start if text[quote - 1 : quote] == b"\\" else quote
        end = start + _BLOCK
        block = bytes(text[start:end])
        if b"\\" in block:
            block = block.replace(b"\\\\", b"").replace(b'\\"', b"")
            end += block.endswith(b"\\")  # the escaped character is skipped too
        pieces = block.split(b'"')
        outside = pieces[in_string::2]
        in_string ^= len(pieces) % 2 == 0
        # A quote stands for each string, so that ["a"] does not look empty.
        marks = (b'"'.join(outside) + b'"' * in_string).translate(None, _WHITE_SPACE)
        joined = last + marks
        count += sum(map(marks.count, b",[{")) - joined.count(b"[]") - joined.count(b"{}")
        start, last = end, joined[-1:]
    return count
