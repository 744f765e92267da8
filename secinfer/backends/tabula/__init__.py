"""Two parties and no dealer: Tabula's tables, between Delphi's linear layers."""
