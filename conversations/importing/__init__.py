"""Import: `files` finds the documents, one reader for each format makes a `Tree` of each, and
`planting` stores it. `jobs` ties them together."""
