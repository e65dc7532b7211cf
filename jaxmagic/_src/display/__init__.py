"""Records as text, HTML and widgets."""
