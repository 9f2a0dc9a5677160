"""Campaign settings and the environment of a worker."""
