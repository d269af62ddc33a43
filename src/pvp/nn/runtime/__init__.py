"""Running a plan: its memory, the generated driver and the threads."""
