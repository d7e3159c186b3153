"""Review and removal of the access that a leaked token can leave behind at Nodaro."""
