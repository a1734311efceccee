"""hostd and its peers, side by side against one scripted model. See docs/performance.md."""
