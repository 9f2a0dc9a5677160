"""All direct access to FireWorks' collections and to its private API."""
