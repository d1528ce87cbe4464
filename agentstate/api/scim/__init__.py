"""SCIM 2.0, by which an identity provider keeps members, groups and managers in step."""
