"""Approve and Reject in Slack, through an app that each organisation makes from our manifest."""
