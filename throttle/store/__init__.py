"""All of Redis: the connection, the encodings, and the Lua that makes every decision."""
