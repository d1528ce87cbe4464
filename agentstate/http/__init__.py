"""What the pages and the APIs share: downloads, error responses, threads and rate limits."""
