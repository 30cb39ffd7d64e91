"""SGLang imports every module here, and registers the `EntryClass` that it finds."""
