"""Every dependency on private LangChain or LangGraph behaviour. tests/compat pins each one."""
