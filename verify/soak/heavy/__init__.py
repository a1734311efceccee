"""Heavy operations beside busy sessions."""
