import threading

from pvp.pipeline import chains


def test_a_short_call_that_turns_long_holds_up_no_other(monkeypatch):
    monkeypatch.setattr(chains, "thread_time", lambda: 0)
    both = threading.Barrier(2, timeout=20)
    run = chains._taking_turns(lambda rows: rows[0] and both.wait(), 1)
    run([False, False])
    other = threading.Thread(target=run, args=([True, True],))
    other.start()
    run([True, True])
    other.join()
    assert not both.broken
    assert not chains._turn.locked()
