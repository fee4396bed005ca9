"""Training on links, and what a trained model answers about them."""
