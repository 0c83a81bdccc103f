"""Window planning, the detector that runs the windows, and the predictor and validators built on it."""
