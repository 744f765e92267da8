from scripts.reference import PAGE, reference


def test_the_reference_follows_the_code():
    assert PAGE.read_text(encoding="utf-8") == reference(), "Run `python -m scripts.reference`."
