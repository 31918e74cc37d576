"""Reading and rewriting LangChain messages, and building replacements for blocked ones."""
