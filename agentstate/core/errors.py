"""How an exception is put into words."""


def describe(error: BaseException, *, with_type: bool = True) -> str:
    """Such as "KeyError: 'order'". An exception with no message is always named by its type."""
    name, message = type(error).__name__, str(error).strip()
    if not message:
        return name
    return f"{name}: {message}" if with_type else message
