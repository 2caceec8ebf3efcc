"""The public ops. Each checks its arguments, says which table each axis gets, and submits that."""
