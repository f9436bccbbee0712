"""Planning, training and prediction."""
