"""A compiled LangGraph graph as an agent. LangGraph is imported only in this folder."""
