"""Published claims, and the rules that judge them on any study. docs/claims.md is their protocol."""
