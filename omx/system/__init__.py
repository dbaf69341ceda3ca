"""Files, locks, git, tmux and processes: thin, and ignorant of modes."""
