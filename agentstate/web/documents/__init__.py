"""Pages for documents: a member searches and reads them, and an admin manages them."""
