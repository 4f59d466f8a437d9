"""Child processes with limits: a long-lived worker of ours, and other people's programs."""
