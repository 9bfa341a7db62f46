import pytest

from few_shot import FewShotError
from few_shot.datasets.files import list_folders, list_images


def create(root, names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


def test_images_are_found_in_order_among_clutter(tmp_path):
    root = tmp_path / ".hidden parent"
    images = ["B.JPG", "a b.png", "folder.png/c.webp", "z.TIFF", "猫.jpeg"]
    clutter = [".DS_Store", "._a b.png", "Thumbs.db", "notes.txt", "__MACOSX/x.png", ".git/y.png"]
    create(root, [*reversed(images), *clutter])
    assert list_images(root) == [root / name for name in images]
    assert list_folders(root) == [root / "folder.png"]


def test_photos_that_cannot_be_read_are_not_dropped_in_silence(tmp_path, caplog):
    create(tmp_path, ["IMG_1.HEIC"])
    assert list_images(tmp_path) == []
    assert "IMG_1.HEIC" in caplog.text


def test_links_are_followed_but_not_in_circles(tmp_path):
    create(tmp_path, ["elsewhere/a.png", "root/b.png"])
    root = tmp_path / "root"
    try:
        (root / "link").symlink_to(tmp_path / "elsewhere", target_is_directory=True)
        (root / "loop").symlink_to(root, target_is_directory=True)
    except OSError:
        pytest.skip("this account cannot make symbolic links")
    assert list_images(root) == [root / "b.png", root / "link" / "a.png"]


def test_a_missing_folder_is_named(tmp_path):
    with pytest.raises(FewShotError, match="nowhere"):
        list_images(tmp_path / "nowhere")
