from ctsde.tests.commands.conftest import read, scan  # noqa: F401
