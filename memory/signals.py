from django.dispatch import Signal

forgotten = Signal()  # With `versions`, before they are deleted, in the organisation's scope.
