"""Model loading, batching, the scorer, reference scores, the loop, checkpoints and generation."""
