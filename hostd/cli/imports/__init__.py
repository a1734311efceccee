"""What the imports of all programs share: `plan` says what to change, and `importer` changes it."""
