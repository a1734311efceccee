"""The tables of RPC methods. Each validates parameters and calls the layers below."""
