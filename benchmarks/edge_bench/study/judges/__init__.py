"""Studies of judges: experiments over datasets, attacks, protocols and defences."""
