"""The door: the one way to the embedded server, which has no authentication of its own.

The server runs in a network namespace that nothing else can reach. The door is its parent, listens on this
machine's loopback, and relays the owner's connections. It imports only the standard library, to start fast.

A relay that the owner runs, such as a tunnel, counts as the owner. If the server crashes, its port is free
until it is restarted, and the worker does not check who answers there.
"""
