"""The typed state of a thread, and the records that it holds."""
