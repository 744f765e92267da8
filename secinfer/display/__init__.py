"""Shows figures to people: as text for a terminal, as HTML for a notebook, and as plain records."""
