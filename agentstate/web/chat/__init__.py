"""An end user's pages: chats, their branches, and search."""
