"""What a chapter needs to put its work in the page: figures, tables, widgets and findings."""
