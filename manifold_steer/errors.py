"""Quoting another library's error in a message of our own."""


def first_line(error: object) -> str:
    """Of an error or its text. One that says nothing is named by its class."""
    return str(error).strip().partition("\n")[0] or type(error).__name__
