"""Text that stands for what only running the input could tell, such as an unset variable."""

import re

# Private-use characters, which survive being split into words and parsed again.
_UNKNOWN = re.compile("\ue000([^\ue000\ue001]*)\ue001")


def unknown(name: str) -> str:
    return f"\ue000{name}\ue001"


def unknowns_in(text: str) -> list[str]:
    return _UNKNOWN.findall(text)


def without_unknowns(text: str) -> str:
    return _UNKNOWN.sub("", text)


def shown(text: str) -> str:
    return _UNKNOWN.sub(r"${\1}", text)
