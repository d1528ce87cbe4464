from django.dispatch import Signal

# Sent with `conversation_id`, inside the transaction, so that open pages are told.
conversation_changed = Signal()
# Sent with `conversation` and `checkpoints`, inside the transaction that stores them.
checkpoints_imported = Signal()
# Sent with `conversation` and `by`, under its lock, when a share is given or taken away.
shares_changed = Signal()
# Sent with `conversation`, under its lock, when it is no longer handed over.
taken_back = Signal()
# Sent with `owner` and a `record` from a file that they import. The answer says whether it was new,
# or is a note on why it was left out.
memory_found = Signal()

# Sent with `conversation`, its `masks`, and the `checkpoints` that got some, under its lock.
values_masked = Signal()
