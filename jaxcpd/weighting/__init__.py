"""How much say each data set has in the factors that it shares."""
