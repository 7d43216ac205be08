"""How a call reaches Redis: the address, the clients, the script, and what goes wrong."""
