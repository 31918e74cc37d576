"""The state that the hooks of a running graph share, and the pipeline that checks content."""
