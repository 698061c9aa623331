"""The coupled objective and its parts."""
