"""The message-passing potential: network, batching and file format."""
