"""What is known of users, agents and the organisation. It works with no run and no conversation."""
