"""Talks to the API server in raw JSON. It has the client, the informer and the objects that roles share."""
