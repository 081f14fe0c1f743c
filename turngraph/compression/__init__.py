"""What the model sees of a transcript, and the rules that shrink it."""
