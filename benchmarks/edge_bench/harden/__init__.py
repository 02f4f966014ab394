"""Makes a remedy, and compares it with the others under attacks that know each."""
