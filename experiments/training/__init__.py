"""Jobs that train embeddings, recall data and rankers, and publish their versions."""
