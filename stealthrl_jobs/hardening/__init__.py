"""`stealthrl harden`: its checks, its stages on Ray, and the trial of the repaired detector."""
