"""`~` is expanded by the settings, and by nothing after them."""

from earpiece.settings import load_settings
from earpiece.store.store import Store


async def test_a_tilde_means_the_home_folder_in_every_path(tmp_path, monkeypatch):
    home = tmp_path / "home"
    home.mkdir()
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("EARPIECE_CONFIG", "~/e.yaml")
    monkeypatch.chdir(tmp_path)
    (home / "e.yaml").write_text("data_dir: ~/data\naudio_root: ~/in\naudio_output_dir: ~/out")
    settings = load_settings()
    assert (settings.audio_root, settings.audio_output_dir) == (home / "in", home / "out")
    store = Store(settings)
    await store.start()
    await store.take("key", 1)
    await store.close()
    assert {path.name for path in (home / "data").glob("*.sqlite3")} == {
        "journal.sqlite3",
        "limits.sqlite3",
    }
    assert list(tmp_path.iterdir()) == [home]
