"""Finds a host's teams and their living workers.

`config` reads what the files say, `proof` decides which processes and panes are workers, `hidden` says
when omx cannot tell, and `survey` puts the results together for a snapshot.
"""
