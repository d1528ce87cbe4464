"""The rules that every outside protocol shares, so that each is only a translation."""
