from_numpyro = None
