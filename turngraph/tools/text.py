from turngraph.templates import load_text

TEXT = load_text("turngraph.tools")
