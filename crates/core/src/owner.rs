//! A workstation's owner: when they count as there, and what a job then does.
