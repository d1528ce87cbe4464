"""The APIs, with a folder for each protocol. A view parses, calls one function, and renders."""
