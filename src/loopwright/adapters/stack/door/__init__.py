"""The door: the one way to the embedded server, which has no authentication of its own.

The server runs in a network namespace that nothing else can reach. The door is its parent, listens on this
machine's loopback, and relays the owner's connections. It imports only the standard library, to start fast.
"""
