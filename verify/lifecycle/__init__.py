"""Plugins load, reload and unload under traffic, and leave nothing behind."""
