"""A checkpoint -> a ready network; its predictions, scores, features and pictures."""
