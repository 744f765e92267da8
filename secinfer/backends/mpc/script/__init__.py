"""Scripts: a layer's protocol, written once for all parties and compiled to each party's kernel calls."""
