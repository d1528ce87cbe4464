"""OpenAI's Chat Completions, Responses, Conversations and Models APIs, with agents for models."""
