"""The verbs that users call, and what they return."""
