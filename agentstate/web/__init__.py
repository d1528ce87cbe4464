"""The pages. A view parses, calls one function of an app, and renders."""
