"""Faults of real tables whose cause lies elsewhere than where they first show."""

from crafted import refusal, saved


def test_a_misspelt_label_is_shown_among_the_classes() -> None:
    table = saved("t.csv", b"a,b,label\n1,2,cat\n3,4,dog\n5,6,dgo\n")
    assert "3 classes ('cat', 'dgo', 'dog')" in refusal(["evaluate", "mlp:2-2", "--data", table])


def test_an_empty_last_column_is_not_taken_for_a_missing_header() -> None:
    table = saved("t.csv", b"a,b,label\n1,2,\n3,4,\n")
    assert "row 2, column 'label', is a missing value" in refusal(["evaluate", "mlp:2-2", "--data", table])
