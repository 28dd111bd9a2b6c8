"""What users get from training: results, curves and their statistics."""
