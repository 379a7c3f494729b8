from tests.conftest import ROOT, run_python


def test_editor_pins_blocks_and_diagnoses_in_wagtail_admin(tmp_path):
    """The assertions are in the module, as Wagtail needs a project of its own."""
    run_python("-m", "tests.integrations.wagtail_admin_site", tmp_path, cwd=ROOT)
