from django.dispatch import Signal

# Sent with `request` and `kind`, in the transaction and the organisation's scope, for each line of
# its history. The runtime above this app wakes the run that waits for it.
request_changed = Signal()
# Sent with the queryset `requests`, when what they ask for has been erased or masked.
requests_redacted = Signal()
# Sent with `deputy`, the new row, when a member names a deputy for a period.
deputy_named = Signal()
# Sent with `queue`, inside the transaction, when someone's level in it is set or taken away.
reviewers_changed = Signal()
# Sent with `tool` and `by`, inside the transaction.
tool_blocked = Signal()
