- rule:
    name: A001
    message: Keep a line to 120 characters.
    flags: re.M
    patterns:
      - ^.{121,}$
