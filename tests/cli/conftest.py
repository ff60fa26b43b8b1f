from tests.cli.user import user  # noqa: F401
