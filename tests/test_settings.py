import pytest

from turngraph import Settings, SettingsError


def test_arguments_beat_variables_which_beat_the_file(home, monkeypatch):
    (home / "config.toml").write_text('max_steps = 1\nmax_lines = 1\nprofile = "café"\r\n', "utf-16")
    monkeypatch.setenv("TURNGRAPH_HOME", str(home))
    monkeypatch.setenv("TURNGRAPH_MAX_STEPS", "2")
    monkeypatch.setenv("TURNGRAPH_MAX_LINES", "2")
    monkeypatch.setenv("TURNGRAPH_DISABLED_SKILLS", "a, b")
    settings = Settings(max_steps=3)
    assert (settings.max_steps, settings.max_lines, settings.profile, settings.disabled_skills) == (
        3,
        2,
        "café",
        ("a", "b"),
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("context_windw = 1", "config.toml: unknown setting 'context_windw'; did you mean 'context_window'"),
        ('max_steps = "lots"', "config.toml: bad value 'lots' for max_steps"),
        ("max_steps = true", "config.toml: bad value True for max_steps"),
        ('tool_use_enforcement = "atuo"', "bad value 'atuo' for tool_use_enforcement"),
        ("max_steps = ", "config.toml: is not valid TOML"),
        ("context_window = 1000\nmax_output_tokens = 1000", "must be smaller"),
    ],
)
def test_a_mistake_in_the_file_is_named(home, text, message):
    (home / "config.toml").write_text(text)
    with pytest.raises(SettingsError, match=message):
        Settings(home=home)


@pytest.mark.parametrize(("name", "value"), [("MAX_STEP", "1"), ("MAX_STEPS", "0"), ("TOOLSETS", "{oops")])
def test_a_mistake_in_a_variable_is_named(monkeypatch, name, value):
    monkeypatch.setenv(f"TURNGRAPH_{name}", value)
    with pytest.raises(SettingsError, match=f"(?i){name}"):
        Settings()
