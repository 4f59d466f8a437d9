def pay(verdict, components):
    return verdict.score - 0.01 * components["tokens"]
