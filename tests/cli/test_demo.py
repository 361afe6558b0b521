import re
import signal


def test_demo_stops_a_slow_loop_across_a_kill_and_can_be_run_again(cli, blank, monkeypatch):
    monkeypatch.setenv("LOOPGUARD_CONFIG", "not-read.json5")
    for _ in range(2):
        text = cli("demo", "--database", blank.url).stdout
        assert "messages 1 to 100: allowed, over 13 minutes" in text
        assert f"exit status {-signal.SIGKILL}" in text
        assert len(set(re.findall(r"process (\d+)", text))) == 2
        assert "message 102: refused, streak" in text
        assert "over 100 in a row" in text
    assert (
        blank.sql("SELECT reason, dropped FROM loopguard_suppressed_pairs") == [("streak", 2)] * 2
    )


def test_demo_leaves_no_file_behind(cli, tmp_path):
    assert "message 102: refused" in cli("demo").stdout
    assert list(tmp_path.iterdir()) == []
