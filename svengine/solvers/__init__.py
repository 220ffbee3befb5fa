"""How weights are found. Solvers see models and arrays, never estimands or data frames."""
