"""What agents are written with: settings, schedules, ways of exploring, tables and the step."""
