"""The Host's RPC methods. `table.py` lists them all; the other modules hold handlers."""
