"""The frame embedder: networks, objectives, training and evaluation."""
