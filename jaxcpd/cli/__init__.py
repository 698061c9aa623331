"""The `jaxcpd` command."""
