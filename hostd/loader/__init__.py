"""Finding plugins, importing their code afresh, and taking them through their lifecycle."""
