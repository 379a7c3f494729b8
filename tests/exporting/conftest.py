from tests.importing.conftest import run_import  # noqa: F401
