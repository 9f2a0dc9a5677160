"""MongoDB: the `bno_*` collections, and the embedded server of a campaign directory."""
