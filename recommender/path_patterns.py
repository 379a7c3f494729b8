"""Editors' path patterns, in which `*` matches any text."""


def matches_pattern(pattern: str, path: str) -> bool:
    """Return whether `pattern` matches all of `path`, in linear time for any pattern."""
    if "*" not in pattern:
        return pattern == path
    prefix, *infixes, suffix = pattern.split("*")
    start, end = len(prefix), len(path) - len(suffix)
    if start > end or not path.startswith(prefix) or not path.endswith(suffix):
        return False
    for infix in infixes:
        if (index := path.find(infix, start, end)) < 0:
            return False
        start = index + len(infix)
    return True
