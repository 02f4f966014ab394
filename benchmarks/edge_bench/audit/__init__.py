"""One command that attacks a model as hard as we know how, and says what it found."""
