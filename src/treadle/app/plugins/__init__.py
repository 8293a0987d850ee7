"""Claude Code's plugins: folders of skills, commands, hooks and servers."""
