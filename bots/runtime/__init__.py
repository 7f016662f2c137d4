"""In-memory state and infrastructure that handlers, jobs and services share."""
