"""What all pages share: the view decorator, forms, template filters and the sidebar."""
