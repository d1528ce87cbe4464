"""What every app shares and none owns: exact text, search terms, the clock, SQL, refusals."""
