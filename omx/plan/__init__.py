"""From a Snapshot and a request to a Plan. Pure: nothing here reads or writes a file."""
