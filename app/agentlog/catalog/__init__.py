"""Companies, apps, agents, teams, skills and hubs: events on the log, folded into memory."""
