"""A site's side of secure aggregation. docs/reference/secure-protocol.md defines every byte."""
