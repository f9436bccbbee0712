from helpers import run_cli


def test_the_demo_ends_with_a_report_that_calls_itself_synthetic(tmp_path):
    done = run_cli("demo", "--steps", 10, "--out", tmp_path)
    assert done.returncode == 0, done.stderr
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "is synthetic" in page and "Fat around it" in page
    assert len(list((tmp_path / "masks").glob("*.nii.gz"))) == 5
