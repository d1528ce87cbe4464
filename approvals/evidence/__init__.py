"""Where in its conversation each value of a request was found. No model is asked."""
