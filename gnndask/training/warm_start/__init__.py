"""`--init-from`: a saved model's weights, carried over to other features and classes by name."""
