"""One typed record for each family of ops: its options by name, its dtypes, its tables and its adjoint."""
