"""AG-UI at /ag-ui/AGENT."""
