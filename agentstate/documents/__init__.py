"""An organisation's documents: who may read them, their index, and what chats have quoted."""
