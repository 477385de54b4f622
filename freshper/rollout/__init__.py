"""Playing episodes: the chat, the samplers and the collector."""
