"""Import: `files` finds the documents, one reader for each format makes a `Tree` of each, and
`storing` stores it. `imports` ties them together."""
