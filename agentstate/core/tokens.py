def estimate(text: str) -> int:
    """About how many tokens a model makes of the text. It errs on the high side."""
    return len(text.encode("utf-8", "replace")) // 3
