"""How sure, and which model. Each method is a batch of refits, or a question put to the engine."""
