import pytest


@pytest.fixture
def lacking(request):
    """Skips a test, or fails it if its marker was asked for: `make test-vllm` must run vLLM."""

    def give_up(marker, reason):
        asked = request.config.option.markexpr == marker
        (pytest.fail if asked else pytest.skip)(reason)

    return give_up
