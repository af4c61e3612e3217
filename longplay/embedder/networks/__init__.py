"""The embedding networks and their classifier heads."""
