"""The commands. They import models inside their bodies, after Django has been set up."""
