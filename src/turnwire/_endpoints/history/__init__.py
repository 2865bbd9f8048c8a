"""From the messages of a conversation to turns that a server accepts."""
