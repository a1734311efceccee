"""What must hold before a commit is released."""
