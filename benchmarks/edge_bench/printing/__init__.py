"""A patch and its gray control on paper."""
