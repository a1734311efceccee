"""JSON-RPC 2.0: from bytes on a socket to a method's call, and back."""
