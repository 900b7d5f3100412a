from lossgap.report.progress import TerminalProgress


def test_equal_tasks_can_run_at_once(capsys):
    with TerminalProgress() as progress, progress.following("the good end", 2) as first:
        with progress.following("the good end", 2) as second:
            second(2)
        first(2)
    assert capsys.readouterr().err.count("s] the good end\n") == 2
