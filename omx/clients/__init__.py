"""Sees and halts the sessions of each client. A client's adapter selects its module by the key `driver`."""
