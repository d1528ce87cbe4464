"""LangGraph's server API at /langgraph. A thread is a conversation, for any kind of agent."""
