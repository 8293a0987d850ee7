"""An X display, worked through the XTEST extension."""
