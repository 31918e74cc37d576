"""Guards for components outside `create_agent`: models, tool nodes, retrievers and stores."""
