"""OpenAI's Responses, Conversations and Models APIs at /v1, with agents for models."""
