"""Result budgets, deferred tools and the built-in tools."""
