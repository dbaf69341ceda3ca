"""What an adapter can say about a host, and where adapters come from."""
