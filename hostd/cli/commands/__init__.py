"""One module for each built-in subcommand. `hostd.cli.dispatch` lists them."""
